"""PFAU-Net and PRNet. `config` and `registry` do not import Keras, so listing models is fast."""

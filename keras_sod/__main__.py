from keras_sod.cli.main import main

main()

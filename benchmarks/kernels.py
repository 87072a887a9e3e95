"""What each CPU kernel gains in a whole training step, and what IEO costs."""

from benchmarks.timing import print_header, print_row
from benchmarks.trainers import BATCH_SIZE, FPN
from benchmarks.training import measure_speeds

MOBILE = {"name": "prnet-mobile", "size": 288}
CASES = {
    "Fused batch norm": ("BatchNorm", {"options": FPN, "freeze_norm": False}),
    "Small maps as matrix products": (
        "ConvNorm",
        {"options": {"name": "pfaunet-lite", "size": 64}},
    ),
    "Kernel gradients of large maps": ("ConvNorm", {"options": {"name": "pfaunet", "size": 128}}),
    "Wide depthwise gradients in strips": ("ConvNorm", {"options": MOBILE}),
    "Element-wise chains in XLA": (
        "ElementwiseLayer",
        {"options": {"name": "prnet-dinov2", "size": 288}},
    ),
}


def run_benchmark(setup):
    print_header("Kernel", "Model", "Images/s with it", "Without it")
    for name, (layer, arguments) in CASES.items():
        contenders = {
            x: ("create_train_step", arguments | {"portable_layer": x}) for x in (None, layer)
        }
        speeds = measure_speeds(contenders, setup, round_count=5, step_count=1).values()
        print_row(
            name,
            "{name} at {size} px".format(**arguments["options"]),
            *(f"{x:.2f}" for x in speeds),
        )
    print_header("`prnet-mobile` at", "Trainer", "ms a step without IEO", "With IEO")
    for size in (128, 288):
        contenders = {
            (factory, module): (factory, {"options": MOBILE | {"size": size, "module": module}})
            for factory in ("create_train_step", "create_baseline_step")
            for module in ("none", "ieo")
        }
        speeds = measure_speeds(contenders, setup, round_count=5, step_count=2)
        for factory in dict.fromkeys(factory for factory, _ in speeds):
            times = (1000 * BATCH_SIZE / speeds[factory, module] for module in ("none", "ieo"))
            name = "`train`" if factory == "create_train_step" else "0.3.0"
            print_row(f"{size} px", name, *(f"{x:.0f}" for x in times))

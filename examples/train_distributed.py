"""Trains a classifier on several processes, each with its share of every batch.

    python examples/train_distributed.py
    mpirun -n 4 --bind-to none python examples/train_distributed.py
    torchrun --nproc-per-node gpu examples/train_distributed.py

The losses are the same, up to rounding, for any number of processes.
"""

import argparse

import mlx_like.core as mx

import mlx_like.nn as nn
import mlx_like.optimizers as optim

FEATURES, HIDDEN, CLASSES = 32, 256, 10
REPORT_PERIOD = 10


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=240, help="of all the processes together")
    options = parser.parse_args()

    # This comes before any op, since it also chooses the process's GPU.
    world = mx.distributed.init()
    if options.batch <= 0 or options.batch % world.size() != 0:
        parser.error(f"--batch must be a positive multiple of the {world.size()} processes")

    # One seed gives every process the same weights and batches.
    mx.random.seed(0)
    teacher = mx.random.normal((FEATURES, CLASSES))
    model = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, CLASSES))
    optimizer = optim.Adam(3e-3)

    def loss_of(x: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(x), (x @ teacher).argmax(-1), reduction="mean")

    for step in range(1, options.steps + 1):
        batch = mx.random.normal((options.batch, FEATURES))
        loss, gradients = nn.value_and_grad(model, loss_of)(batch.split(world.size())[world.rank()])
        mean_loss = mx.distributed.all_sum(loss) / world.size()
        optimizer.update(model, nn.average_gradients(gradients))
        mx.eval(model.parameters(), optimizer.state)
        # Every process has run the loss's sum, since it was built before the gradients'.
        if world.rank() == 0 and step % REPORT_PERIOD == 0:
            print(f"step {step:5}  loss {mean_loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()

"""The speedup of two single-threaded Dask workers over one, and the overhead of a round."""

import pickle
import statistics
import time
from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from benchmarks import fits, populations
from benchmarks.measure import print_header, print_row, time_call
from benchmarks.workloads import Workload
from glassnet import Population, grid_search, schedules
from glassnet.cluster.scheduler import DaskExecutor

POPULATION_WORKLOAD = Workload((54, 64, 64, 7), batch_size=32, row_count=50_000, epochs=50)
MEMBER_COUNT = 16
GRID_VALUES = np.linspace(-10, 10, 20)
PARTITIONED_WORKLOAD = Workload((50, 256, 256, 4), batch_size=512, row_count=1_000_000, epochs=16)
PARTITION_COUNT = 8
TEST_ROW_COUNT = 100_000
ROUND_TASK_COUNTS = (2, 10, 100)


@contextmanager
def start_cluster(worker_count):
    """Yield a client of a local cluster of `worker_count` single-threaded workers."""
    with (
        LocalCluster(
            n_workers=worker_count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def train_population(client, epochs):
    """Train `MEMBER_COUNT` networks on the cluster, and return their mean final loss."""
    population = Population(fits.create_network(POPULATION_WORKLOAD), range(MEMBER_COUNT))
    x, y = POPULATION_WORKLOAD.get_data()
    population.train(x, y, epochs=epochs, progress=False, client=client)
    return population.history.loss[-1].mean()


def search_grid(client):
    """Run a grid search of the lecture's network on the cluster, and return the minimum cost."""
    result = grid_search(
        populations.LECTURE_NETWORK,
        populations.X,
        populations.Y,
        GRID_VALUES,
        progress=False,
        client=client,
    )
    return result.cost


def create_partitioned_fit(client, batch_size, epochs):
    """Persist the training rows on the workers, sorted by class.

    Return a function that trains one network on them and returns its loss on the test rows.
    """
    x, y = PARTITIONED_WORKLOAD.get_data()
    train_indices = TEST_ROW_COUNT + np.argsort(y[TEST_ROW_COUNT:])
    rows_per_partition = len(train_indices) // PARTITION_COUNT
    x_train, y_train = client.persist(
        [
            da.from_array(x[train_indices], chunks=(rows_per_partition, x.shape[1])),
            da.from_array(y[train_indices], chunks=rows_per_partition),
        ]
    )

    def fit():
        network = fits.create_network(PARTITIONED_WORKLOAD)
        network.train(
            x_train,
            y_train,
            epochs=epochs,
            batch_size=batch_size,
            schedule=schedules.Cosine(epochs),
            progress=False,
            client=client,
        )
        return network.loss(x[:TEST_ROW_COUNT], y[:TEST_ROW_COUNT])

    return fit


def time_jobs(client):
    """Return, by label, the seconds and the final loss of each job on the cluster of `client`."""
    # Untimed: the workers load the compiled engine.
    train_population(client, epochs=1)
    create_partitioned_fit(client, batch_size=None, epochs=1)()

    workload = PARTITIONED_WORKLOAD
    jobs = {
        f"{MEMBER_COUNT} networks of 54-64-64-7": partial(
            train_population, client, POPULATION_WORKLOAD.epochs
        ),
        f"A grid of {len(GRID_VALUES)}⁷ points": partial(search_grid, client),
        f"{workload.label}, on partitions": create_partitioned_fit(
            client, batch_size=workload.batch_size, epochs=workload.epochs
        ),
        "The same in full batches": create_partitioned_fit(
            client, batch_size=None, epochs=workload.epochs // 2
        ),
    }
    return {label: time_call(job) for label, job in jobs.items()}


def measure_round_overhead(client, task_count):
    """Time a round of `task_count` tasks that only receive and return a training state.

    Return the median seconds of the round, and the bytes of one pickled state.
    """
    executor = DaskExecutor(client)
    state = fits.create_network(PARTITIONED_WORKLOAD).run.state
    timings = []
    with client.as_current():
        for _ in range(5):
            start_time = time.perf_counter()
            executor.gather(
                [executor.submit(state.copy, worker_slot=slot) for slot in range(task_count)]
            )
            timings.append(time.perf_counter() - start_time)
    return statistics.median(timings), len(pickle.dumps(state))


def main():
    # One cluster at a time, because even an idle one uses CPU time.
    with start_cluster(worker_count=1) as client:
        one_worker_results = time_jobs(client)
    with start_cluster(worker_count=2) as client:
        two_worker_results = time_jobs(client)
        overheads = {count: measure_round_overhead(client, count) for count in ROUND_TASK_COUNTS}

    print_header("Work", "One worker, seconds", "Two", "Speed-up", "Loss: one worker, two")
    for label, (one_worker_seconds, one_worker_loss) in one_worker_results.items():
        two_worker_seconds, two_worker_loss = two_worker_results[label]
        speedup = one_worker_seconds / two_worker_seconds
        losses = f"{one_worker_loss:.4f}, {two_worker_loss:.4f}"
        print_row(label, one_worker_seconds, two_worker_seconds, speedup, losses)
    print()
    print_header("Tasks in a round", "Milliseconds, with no work in them", "MB each way")
    for task_count, (seconds, state_bytes) in overheads.items():
        print_row(task_count, 1000 * seconds, task_count * state_bytes / 1e6)

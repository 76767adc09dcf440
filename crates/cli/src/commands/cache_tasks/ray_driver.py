"""Runs the workers of a planned `tpuft cache-tasks` on a Ray cluster.

Ray only starts commands here: the data goes through the store. A worker is safe to run twice, so
one that is lost with its node is simply started again.
"""

import argparse
import os
import subprocess
import sys

try:
    import ray
except ImportError:
    sys.exit(f"{sys.executable} has no Ray: run `pip install ray`, or pass another --python")

# Enough tasks that a cluster which grows, or has a slow node, stays busy.
LEAST_TASKS = 64
TASKS_PER_SLOT = 4
MOST_THREADS = 4
RETRIES = 5


class Killed(Exception):
    """A worker's command ended on a signal, as when its node runs out of memory."""


def work(words: list[str]) -> tuple[int, str]:
    """Runs a worker's command, and gives its exit status and what it had to say."""
    node = ray.util.get_node_ip_address()
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return 1, (
            f"cannot run {words[0]} on {node}: {error.strerror}; install tpuft on every node, "
            "or pass --worker-command"
        )
    if done.returncode < 0:
        raise Killed(f"{words[0]} on {node} was killed by signal {-done.returncode}")
    return done.returncode, done.stderr


def run_step(step: str, command: list[str], tasks: int, threads: int) -> None:
    """Runs every worker of a step, and exits at the first that fails by its own account."""
    task = ray.remote(work).options(
        num_cpus=threads,
        max_retries=RETRIES,
        retry_exceptions=[Killed],
        scheduling_strategy="SPREAD",
    )
    words = [*command, f"--step={step}", f"--threads={threads}"]
    pending = [task.remote([*words, f"--worker={index}/{tasks}"]) for index in range(tasks)]
    shown: set[str] = set()
    while pending:
        (finished,), pending = ray.wait(pending)
        try:
            status, said = ray.get(finished)
        except ray.exceptions.RayError as error:
            sys.exit(f"{step}: a worker was lost {RETRIES + 1} times: {error}")
        for line in said.splitlines():
            if status != 0 or line not in shown:
                print(line)
            shown.add(line)
        if status != 0:
            sys.exit(f"{step}: a worker failed with status {status}")
        print(f"{step}: {tasks - len(pending)} of {tasks} workers finished", flush=True)


def run(plan: str, jobs: int, command: str, threads: int | None) -> None:
    """Runs both of the workers' steps on the cluster that RAY_ADDRESS names, or this machine's."""
    address = os.environ.get("RAY_ADDRESS", "auto")
    try:
        ray.init(address=address, logging_level="warning")
    except ConnectionError:
        sys.exit(f"found no Ray cluster at {address}: run this on its head, or set RAY_ADDRESS")
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    nodes = [cores for cores in nodes if cores > 0]
    # Ray would wait for ever for a node that is large enough.
    if threads and nodes and threads > max(nodes):
        sys.exit(f"no node has {threads} CPUs: pass --threads {max(nodes)} or fewer")
    threads = threads or min([MOST_THREADS, *nodes])
    slots = sum(cores // threads for cores in nodes)
    tasks = min(jobs, max(LEAST_TASKS, TASKS_PER_SLOT * slots))
    print(f"Ray: nodes {len(nodes)}, workers {tasks}, threads for each {threads}", flush=True)
    for step in ("tokenize", "pack"):
        run_step(step, [command, "cache-tasks", f"--plan={plan}"], tasks, threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("check", help="only find out whether Ray is installed")
    flags = actions.add_parser("run")
    flags.add_argument("--plan", required=True)
    flags.add_argument("--jobs", type=int, required=True)
    flags.add_argument("--command", required=True)
    flags.add_argument("--threads", type=int)
    args = parser.parse_args()
    if args.action == "run":
        run(args.plan, args.jobs, args.command, args.threads)


if __name__ == "__main__":
    main()

"""Measure `oddbits serve`. Every server is started here, on a free port of 127.0.0.1.

python benchmarks/service.py throughput [ROUNDS]
python benchmarks/service.py endurance [SECONDS]
python benchmarks/service.py schema [EXAMPLES]
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import pandas as pd
import uvloop
from PIL import Image

from oddbits import Detector

HOST = "127.0.0.1"
CONNECTION_COUNT = 32
COLUMNS = [f"x{index}" for index in range(10)]
ROUND_SECONDS = 3
ENDURANCE_RATE = 100
"""Requests a second."""
RELOAD_INTERVAL_SECONDS = 10
PEER_PROGRAM = f"""
import socket, sys
import numpy as np, uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from pyod.models.knn import KNN

class Body(BaseModel):
    items: list[dict[str, float]]

model, app = KNN().fit(np.load(sys.argv[1])), FastAPI()

def score(body: Body):
    scores = model.decision_function(np.array([list(row.values()) for row in body.items]))
    flags = (scores > model.threshold_).tolist()
    return {{"results": [{{"score": s, "flagged": f}} for s, f in zip(scores.tolist(), flags)]}}

async def score_on_event_loop(body: Body):
    return score(body)

app.post("/sync")(score)
app.post("/async")(score_on_event_loop)
sock = socket.create_server(("{HOST}", 0))
print(f"http://{HOST}:{{sock.getsockname()[1]}}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([sock])
"""

type Callback = Callable[[int, int, bytes], Any]
"""Receives the index of the row, the status and the body of each response."""


class Server(NamedTuple):
    port: int
    pid: int


@contextmanager
def start_server(*arguments: Any) -> Iterator[Server]:
    """Run Python with `arguments` until the end of the block. It must log its address."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=log)
        try:
            for _ in range(1200):
                text = Path(log.name).read_text()
                if (match := re.search(rf"http://{HOST}:(\d+)", text)) or process.poll():
                    break
                time.sleep(0.1)
            if not match:
                raise RuntimeError(f"the server did not start: {text}")
            yield Server(int(match[1]), process.pid)
        finally:
            process.terminate()
            process.wait(60)


def start_oddbits(model: Path, *options: Any) -> Any:
    return start_server("-m", "oddbits", "serve", model, "--host", HOST, "--port", 0, *options)


def create_rows(count: int, seed: int) -> pd.DataFrame:
    mixing = np.random.default_rng(0).normal(size=(len(COLUMNS), len(COLUMNS)))
    values = np.random.default_rng(seed).normal(size=(count, len(COLUMNS))) @ mixing
    return pd.DataFrame(values.round(4), columns=COLUMNS)


async def send_requests(
    port: int,
    path: str,
    rows: pd.DataFrame,
    seconds: float,
    on_response: Callback,
    pause_seconds: float = 0,
) -> list[float]:
    """Send single rows on persistent connections for `seconds`, and return the latencies.

    It writes raw requests, because an HTTP client library uses more CPU time than either server.
    """
    bodies = [json.dumps({"items": [row]}) for row in rows.to_dict("records")]
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    requests = [f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode() for body in bodies]
    deadline, latencies = time.monotonic() + seconds, []

    async def run_connection(first_index: int) -> None:
        reader, writer = await asyncio.open_connection(HOST, port)
        await asyncio.sleep(pause_seconds * first_index / CONNECTION_COUNT)
        for count in range(first_index, 10**7, CONNECTION_COUNT):
            if (start_time := time.monotonic()) > deadline:
                break
            writer.write(requests[index := count % len(requests)])
            async with asyncio.timeout(60):
                header = await reader.readuntil(b"\r\n\r\n")
                length = header.partition(b"content-length: ")[2].partition(b"\r")[0]
                body = await reader.readexactly(int(length))
            latencies.append(time.monotonic() - start_time)
            on_response(index, int(header[9:12]), body)
            if pause_seconds:
                await asyncio.sleep(pause_seconds)
        writer.close()

    await asyncio.gather(*map(run_connection, range(CONNECTION_COUNT)))
    return latencies


def read_usage(pid: int) -> tuple[float, float]:
    """Return the CPU seconds and the resident megabytes of a process, on Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return cpu_seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_throughput(directory: Path, round_count: int = 4) -> None:
    """Alternate between the servers. The first round warms them up and is discarded."""
    training, rows, statuses = create_rows(5000, 1), create_rows(4096, 2), Counter()
    Detector().fit(training).save(directory / "model")
    np.save(directory / "rows.npy", training.to_numpy())
    with (
        start_oddbits(directory / "model") as own,
        start_server("-c", PEER_PROGRAM, directory / "rows.npy") as peer,
    ):
        targets = {
            "oddbits": (own, "/v1/score"),
            "PyOD KNN, def": (peer, "/sync"),
            "PyOD KNN, async def": (peer, "/async"),
        }
        rounds = {name: [] for name in targets}
        for _ in range(1 + round_count):
            for name, (server, path) in targets.items():
                start_cpu, start_time = read_usage(server.pid)[0], time.monotonic()
                latencies = uvloop.run(
                    send_requests(
                        server.port,
                        path,
                        rows,
                        ROUND_SECONDS,
                        lambda _, status, __: statuses.update([status]),
                    )
                )
                cpu_seconds = read_usage(server.pid)[0] - start_cpu
                rounds[name].append((latencies, time.monotonic() - start_time, cpu_seconds))
    for name, measurements in rounds.items():
        latency_lists, seconds, cpu_seconds = zip(*measurements[1:], strict=True)
        latencies = 1000 * np.concatenate(latency_lists)
        print(
            f"{name}: {len(latencies) / sum(seconds):,.0f} requests/s, "
            f"{len(latencies) / sum(cpu_seconds):,.0f} per CPU second, "
            f"p50 {np.median(latencies):.1f} ms, p99 {np.quantile(latencies, 0.99):.1f} ms"
        )
    print(f"statuses: {dict(statuses)}")


def measure_endurance(directory: Path, seconds: int = 600) -> None:
    """Cycle the model file through two models and a damaged one, and compare every response."""
    rows, path, counts = create_rows(4096, 2), directory / "model", Counter()
    detectors = [Detector().fit(create_rows(5000, seed)) for seed in (1, 3)]
    expected, contents, memory = [detector.assess(rows) for detector in detectors], [], []
    for detector in detectors:
        detector.save(path)
        contents.append(path.read_bytes())
    contents.append(contents[0][:-100])
    errors = [0.0]

    def check_response(index: int, status: int, body: bytes) -> None:
        outcome = f"status {status}"
        if status == 200:
            (row,), outcome = json.loads(body)["results"], "mismatch"
            for number, result in enumerate(expected):
                error = abs(row["score"] - result.score[index]) / (1 + abs(row["score"]))
                decision = result.p_value[index], result.flagged[index], result.reason[index]
                if error < 1e-6 and (row["p_value"], row["flagged"], row["reason"]) == decision:
                    outcome, errors[0] = f"equal to model {number}", max(errors[0], error)
        counts[outcome] += 1

    async def replace_models(pid: int) -> None:
        for index in range(seconds // RELOAD_INTERVAL_SECONDS):
            path.with_suffix(".new").write_bytes(contents[index % len(contents)])
            path.with_suffix(".new").replace(path)
            await asyncio.sleep(RELOAD_INTERVAL_SECONDS)
            memory.append(read_usage(pid)[1])

    async def run_load(server: Server) -> None:
        pause_seconds = CONNECTION_COUNT / ENDURANCE_RATE
        load = send_requests(server.port, "/v1/score", rows, seconds, check_response, pause_seconds)
        await asyncio.gather(load, replace_models(server.pid))

    with start_oddbits(path) as server:
        uvloop.run(run_load(server))
        metrics = httpx.get(f"http://{HOST}:{server.port}/metrics", trust_env=False).text
    print(f"responses: {dict(counts)}; largest relative score difference {errors[0]:.1e}")
    print(*re.findall(r"(?m)^oddbits_model_reloads_total.*", metrics), sep="\n")
    print("resident MB, each minute:", *(f"{value:.1f}" for value in memory[5::6]))


def check_schema(directory: Path, example_count: int = 200) -> None:
    """Run Schemathesis against a server for each type of item."""
    rng = np.random.default_rng(0)
    datasets = {
        "table": create_rows(300, 1),
        "text": [
            f"order {rng.integers(1000)} is {rng.choice(['new', 'paid'])}" for _ in range(300)
        ],
        "image": [Image.fromarray(rng.integers(256, size=(8, 8), dtype="u1")) for _ in range(150)],
    }
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_schema_conformance"
    )
    for kind, data in datasets.items():
        Detector(kind, steps=5).fit(data).save(directory / "model")
        with start_oddbits(directory / "model") as server:
            command = [
                *(sys.executable, "-m", "schemathesis.cli", "run"),
                f"http://{HOST}:{server.port}/openapi.json",
                *("--checks", checks, "--max-examples", str(example_count), "--seed", "0"),
                *("--max-redirects", "0", "--request-timeout", "120"),
            ]
            environment = os.environ | {"NO_PROXY": HOST, "no_proxy": HOST}
            subprocess.run(command, cwd=directory, env=environment, check=True, timeout=600)


if __name__ == "__main__":
    parts = {
        "throughput": measure_throughput,
        "endurance": measure_endurance,
        "schema": check_schema,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        parts[sys.argv[1]](Path(temporary_directory), *map(int, sys.argv[2:]))

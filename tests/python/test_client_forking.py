"""A forked child has its own connection, regions and buffers. Each test forks a fresh interpreter, not pytest."""

import os
import subprocess
import sys
import textwrap

import pytest

PREAMBLE = """
import asyncio, gc, os, signal, sys, threading, time
import numpy as np
import aftermath

ADDRESS, SHARED = sys.argv[1], sys.argv[2] == "True"
POOL = {"rois": [[0, 0, 0, 99, 99]], "pooled_height": 100, "pooled_width": 100}

def features(number):
    return np.full((1, 1, 100, 100), number, np.float32)

def check(client, first, count=100):
    for number in range(first, first + count):
        assert (client.roi_pool(features(number), **POOL) == number).all()

def start(work, *arguments):
    # The child leaves by the interpreter's usual exit, which runs finalizers.
    if not (child := os.fork()):
        signal.alarm(60)
        work(*arguments)
        sys.exit()
    return child

def join(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
"""


@pytest.fixture(params=["", "-event_engine_client"], ids=["default", "older I/O layer"])
def run(request, cpu_client):
    def run(program, shared_memory=True):
        script = PREAMBLE + textwrap.dedent(program)
        command = [sys.executable, "-Wignore::DeprecationWarning", "-c", script, cpu_client.address, str(shared_memory)]
        ended = subprocess.run(
            command,
            env=os.environ | {"GRPC_EXPERIMENTS": request.param},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert ended.returncode == 0, ended.stderr
        assert "Traceback" not in ended.stderr
        return ended.stdout

    return run


@pytest.mark.parametrize("shared_memory", [False, True])
def test_children_and_their_busy_parent_each_get_their_own_answers(run, shared_memory):
    program = """
        client = aftermath.Client(ADDRESS, shared_memory=SHARED)
        check(client, 0, 1)
        busy = threading.Thread(target=check, args=(client, 0, 300))
        busy.start()
        join(start(check, client, 1000), start(check, client, 2000))
        busy.join()
        check(client, 0, 1)"""
    run(program, shared_memory)


def test_a_childs_writes_closing_and_exit_leave_its_parents_buffer_alone(run):
    program = """
        def overwrite_and_close():
            os.read(reader, 1)
            assert (client.roi_pool(buffer, **POOL) == 1).all()
            buffer[:] = 3
            assert (client.roi_pool(buffer, **POOL) == 3).all()
            client.close()
            gc.collect()

        client = aftermath.Client(ADDRESS, shared_memory=True)
        buffer, (reader, writer) = client.empty([1, 1, 100, 100]), os.pipe()
        buffer[:] = 1
        check(client, 0, 1)
        child = start(overwrite_and_close)
        buffer[:] = 2
        os.write(writer, b"x")
        join(child, start(gc.collect))
        assert (client.roi_pool(buffer, **POOL) == 2).all()
        while client.info().regions > 2:
            time.sleep(0.01)
        print(client.info().regions)"""
    assert run(program) == "2\n"


def test_a_child_leaves_its_parents_direct_connection_alone(run):
    program = """
        def use_and_close():
            assert connection.socket.fileno() == -1
            check(client, 1000, 3)
            client.close()

        client = aftermath.Client(ADDRESS)
        check(client, 0, 1)
        (connection,) = client._backend._direct._idle
        join(start(use_and_close))
        check(client, 0, 3)
        assert client._backend._direct._idle == [connection]"""
    run(program)


def test_a_large_result_is_the_childs_own(run):
    program = """
        def pooled(number):
            return client.roi_pool(np.tile(features(number), (1, 20, 1, 1)), **POOL)

        def read_and_overwrite():
            os.read(reader, 1)
            assert (result == 1).all()
            result[:] = 3

        client, (reader, writer) = aftermath.Client(ADDRESS, shared_memory=True), os.pipe()
        result = pooled(1)
        child, address = start(read_and_overwrite), result.ctypes.data
        del result
        result = pooled(2)
        os.write(writer, b"x")
        join(child)
        assert result.ctypes.data == address and (result == 2).all()"""
    run(program)


def test_a_data_loaders_workers_get_their_own_mask_targets(cpu_client):
    program = """
        import torch

        class Targets(torch.utils.data.Dataset):
            def __len__(self):
                return 200

            def __getitem__(self, number):
                size = {"num_classes": 1, "mask_height": 100, "mask_width": 100}
                return client.mask_targets([[[0, 0, 99, 99]]], features(number), [[0]], [[0]], **size).targets.mean()

        client = aftermath.Client(ADDRESS, shared_memory=True)
        Targets()[0]
        loader = torch.utils.data.DataLoader(Targets(), None, num_workers=2, multiprocessing_context="fork")
        assert [round(float(mean)) for mean in loader] == list(range(200))"""
    subprocess.run([sys.executable, "-c", PREAMBLE + textwrap.dedent(program), cpu_client.address, ""], check=True)


def test_an_async_client_works_in_a_child_unless_one_was_open_at_the_fork(run):
    program = """
        async def pool(client, number):
            assert (await client.roi_pool(features(number), **POOL) == number).all()

        def report(call):
            try:
                call()
                print("answered", flush=True)
            except aftermath.AftermathError as error:
                print(error, flush=True)

        async def use_and_close(client):
            async with client:
                await pool(client, 1)

        unused = aftermath.AsyncClient(ADDRESS, shared_memory=True)
        asyncio.run(use_and_close(aftermath.AsyncClient(ADDRESS, shared_memory=True)))
        join(start(report, lambda: asyncio.run(pool(unused, 2))))

        loop = asyncio.new_event_loop()
        loop.run_until_complete(pool(unused, 3))
        join(start(report, lambda: asyncio.run(pool(unused, 4))))
        join(start(report, lambda: check(aftermath.Client(ADDRESS, shared_memory=True), 0)))
        loop.run_until_complete(use_and_close(unused))"""
    after_closing, while_open, blocking = run(program).splitlines()
    assert after_closing == "answered"
    assert "forked while an AsyncClient was open" in while_open
    assert blocking in {"answered", while_open}

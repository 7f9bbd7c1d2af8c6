"""A process group's own threads order nothing, and time out only on a rank that is late."""

import pytest
from conftest import places_in


def test_a_pause_does_not_hide_a_missing_wait(run_ranks):
    finished = run_ranks("""
        work = dist.all_reduce(x, async_op=True)
        time.sleep(32)
        y = x * 2
        torch.cuda.synchronize()
    """)
    assert finished.returncode == 66
    assert places_in(finished.stderr)[:2] == ["train.py:5", "train.py:7"]


def test_a_work_that_is_done_never_times_out(run_ranks):
    finished = run_ranks("""
        import datetime
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        dist.barrier(device_ids=[rank]); dist.barrier(group, device_ids=[rank])
        dist.all_reduce(x, group=group)
        work = dist.all_reduce(x, group=group, async_op=True)
        time.sleep(5)
        work.wait()
        # Another group's lateness is not this one's.
        time.sleep(5 * rank)
        dist.all_reduce(x, async_op=True).wait()
        x.tolist()
        dist.all_reduce(x, group=group)
        print(x.tolist())
        dist.destroy_process_group()
    """)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert finished.stdout.count("[16.0, 16.0, 16.0, 16.0]") == 2


def test_a_late_rank_times_the_group_out(run_ranks):
    finished = run_ranks("""
        import datetime
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        dist.barrier(); dist.all_reduce(x, group=group)
        if rank == 0: dist.all_reduce(x, group=group)
        time.sleep(8)
        os._exit(1)
    """)
    assert "timed out" in finished.stderr or "operation timeout" in finished.stderr


def test_each_way_to_wait_for_a_work_ends_and_orders_it(run_ranks):
    finished = run_ranks("""
        import datetime
        work = dist.all_reduce(x, async_op=True)
        while not work.is_completed(): time.sleep(0.01)
        x.mul_(1)
        dist.all_reduce(x, async_op=True).wait(datetime.timedelta(seconds=60))
        x.mul_(1)
        work, y = dist.all_reduce(x, async_op=True), torch.ones(1, device="cuda")
        for step in range(70):
            is_done = work.is_completed()
            dist.all_reduce(y, async_op=True).wait()
        assert is_done
        x.mul_(0.5)
        dist.all_reduce(x, async_op=True).get_future().wait()
        x.mul_(1)
        dist.all_reduce(x, async_op=True).get_future_result().wait()
        x.mul_(1)
        work = dist.all_reduce(x, async_op=True)
        try:
            dist.group.WORLD._wait_for_pending_works()
        except RuntimeError as error:
            assert "nccl2" in str(error)
            work.wait()
        print((x * 1).tolist())
        dist.all_gather([torch.empty_like(x), torch.empty_like(x)], x, async_op=True)
        dist.destroy_process_group()
    """)
    assert finished.returncode == 0, finished.stderr
    assert "a collective by a long pause" in finished.stderr
    assert finished.stdout.count("[32.0, 32.0, 32.0, 32.0]") == 2


def test_one_query_of_a_work_orders_nothing(run_ranks):
    finished = run_ranks("""
        work = dist.all_reduce(x, async_op=True)
        time.sleep(6)
        work.is_completed()
        x.mul_(2)
    """)
    assert (finished.returncode, "stream-race" in finished.stderr) == (66, True)


@pytest.mark.parametrize(
    ("ending", "skipper"),
    [("dist.destroy_process_group()", "ncclCommDestroy"), ("", "exit")],
)
def test_a_collective_that_a_rank_never_makes(run_ranks, ending, skipper):
    finished = run_ranks(f"""
        for step in range(3 - rank):
            dist.all_reduce(x)
        {ending}
    """)
    assert finished.returncode == 66
    assert "collective-mismatch on collective 3" in finished.stderr
    assert f"{skipper} skips it on rank 1" in finished.stderr
    assert places_in(finished.stderr)[0] == "train.py:6"


def test_a_rank_that_ends_first_waits_for_its_last_collective(run_ranks):
    finished = run_ranks("""
        dist.barrier()
        time.sleep(5 * rank)
        dist.all_reduce(x)
        dist.all_reduce(y := torch.ones(4, device="cuda"))
        if rank == 1: print(y.tolist())
    """)
    assert (finished.returncode, finished.stdout) == (0, "[2.0, 2.0, 2.0, 2.0]\n")


def test_a_shared_event_comes_after_a_collective(run_ranks):
    finished = run_ranks("""
        import pickle, subprocess
        from multiprocessing.reduction import ForkingPickler
        if rank == 0:
            READ = '''if True:
                import pickle, sys, torch, torch.multiprocessing
                x = pickle.load(sys.stdin.buffer); print(flush=True)
                torch.cuda.Event.from_ipc_handle(0, pickle.load(sys.stdin.buffer)).synchronize()
                print(x.tolist())'''
            reader = subprocess.Popen([sys.executable, "-c", READ], stdin=-1, stdout=-1, bufsize=0)
            reader.stdin.write(ForkingPickler.dumps(x)); reader.stdout.readline()
        dist.barrier()
        time.sleep(2 * rank)
        dist.all_reduce(x)
        if rank == 0:
            done = torch.cuda.Event(interprocess=True); done.record()
            print(reader.communicate(pickle.dumps(done.ipc_handle()))[0].decode())
        dist.destroy_process_group()
    """)
    assert finished.stdout.strip() == "[2.0, 2.0, 2.0, 2.0]", finished.stderr

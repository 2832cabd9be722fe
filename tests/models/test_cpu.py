import pytest
import torch

from memlib.models import cpu


@pytest.mark.parametrize(("others_used", "free"), [(0.2, 4), (10, 3), (40, 1)])
def test_cores_are_free_unless_other_programs_use_them(monkeypatch, others_used, free):
    now = {"clock": 0, "used": 0}
    monkeypatch.setattr(cpu.time, "monotonic", lambda: now["clock"])
    monkeypatch.setattr(cpu.os, "process_cpu_count", lambda: 4)
    monkeypatch.setattr(cpu._FreeCores, "_used_by_others", lambda _: now["used"])
    measure = cpu._FreeCores()
    now |= {"clock": 10, "used": others_used}
    assert measure() == free


def test_threads_are_given_up_for_one_piece_of_work_only(monkeypatch):
    usual = torch.get_num_threads()
    monkeypatch.setattr(cpu, "free_cores", lambda: 1)
    with cpu.sharing_cores():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == usual

from functools import partial

import torch

from voxport.exporters.torch_models import runner


def test_a_reference_runs_on_one_thread_and_the_callers_setting_stays(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    [threads] = runner(lambda: torch.tensor(torch.get_num_threads()))([])
    assert (threads, torch.get_num_threads()) == (1, 2)

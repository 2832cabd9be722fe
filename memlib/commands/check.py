"""`memlib check`: train everything for a few steps on this machine's device."""

import argparse
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

lazy from accelerate.utils import broadcast_object_list

from memlib.errors import MemlibError
lazy from memlib.commands.trainer_checks import Trainers
lazy from memlib.models.loading import describe_hardware
lazy from memlib.models.processes import processes


def check(options: argparse.Namespace) -> None:
    everyone, losses, failed = processes(), {}, []
    hardware = f"{describe_hardware()}, processes: {everyone.num_processes}"
    say = (lambda _: None) if options.json else everyone.print
    say(hardware)
    with TemporaryDirectory() as own:
        [folder] = broadcast_object_list([own])
        os.environ["MEMLIB_CACHE"] = folder
        for name, trainer in Trainers(Path(folder)):
            try:
                losses[name] = trainer()["loss"].dropna().tolist()
            except (MemlibError, RuntimeError) as error:
                failed.append(f"{name} ({error})")
            say(f"{'ok' if name in losses else 'FAILED':8}{name}")
            everyone.wait_for_everyone()
    if options.json:
        everyone.print(json.dumps({"hardware": hardware, "losses": losses}))
    if failed:
        raise MemlibError(f"These trainers failed: {'; '.join(failed)}.")

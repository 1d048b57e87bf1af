"""Record what nnU-Net makes of the tests' tiny models, so that the tests need not install it.

make .venv/peers && PYTHONPATH=.:.venv/peers .venv/bin/python tools/record_nnunet.py
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from tests.benchmarks._nnunet import own_labels, own_predictor
from tests.support.networks.nnunets import KINDS, RECORD, described, results_folder, scan


def layout_of(kind: str) -> dict[str, tuple[str, list[int]]]:
    plans, dataset = described(kind)
    manager = PlansManager(plans)
    heads = manager.get_label_manager(dataset).num_segmentation_heads
    network = nnUNetTrainer.build_network_architecture(
        manager, manager.get_configuration(kind), 1, heads
    )
    firsts: dict[int, str] = {}
    return {
        name: (firsts.setdefault(tensor.data_ptr(), name), list(tensor.shape))
        for name, tensor in network.state_dict().items()
    }


if __name__ == "__main__":
    record = {}
    for kind in KINDS:
        with TemporaryDirectory() as root:
            layout = layout_of(kind)
            folder = results_folder(Path(root), kind, layout=layout)
            record[f"{kind} layout"] = json.dumps(layout)
            record[kind] = own_labels(own_predictor(folder), scan())
    np.savez_compressed(RECORD, **record)

"""nnU-Net's trainers, cut down to some minutes on one core."""

import torch
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation import nnUNetTrainerNoMirroring
from nnunetv2.training.nnUNetTrainer.variants.optimizer.nnUNetTrainerAdam import nnUNetTrainerAdam


class Brief(nnUNetTrainerAdam):
    def initialize(self):
        torch.set_num_threads(1)
        self.num_epochs, self.num_iterations_per_epoch = 8, 100
        self.num_val_iterations_per_epoch, self.oversample_foreground_percent = 4, 0.5
        super().initialize()

    def perform_actual_validation(self, *_):
        pass


class BriefNoMirroring(Brief, nnUNetTrainerNoMirroring.nnUNetTrainerNoMirroring):
    pass

"""Starting a network from a trained one, which may have another skeleton."""

import torch

from graformer_deploy.errors import InputError
from graformer_deploy.model.network import GraFormer
from graformer_train.optimise import keep_column_sums_positive


@torch.no_grad()
def copy_weights(trained: GraFormer, fresh: GraFormer) -> None:
    """Give `fresh` the weights of `trained`, which has the same shape.

    Nearly all weights serve every joint alike. The few that belong to a joint follow its name, and a joint that
    `trained` lacks keeps its fresh ones.
    """
    old_names, new_names = trained.skeleton.joint_names, fresh.skeleton.joint_names
    shared = [name for name in new_names if name in old_names]
    if not shared:
        raise InputError(f"the {fresh.skeleton.name} skeleton shares no joint name with {trained.skeleton.name}")
    old = torch.tensor([old_names.index(name) for name in shared])
    new = torch.tensor([new_names.index(name) for name in shared])
    weights = trained.state_dict()
    for name, parameter in fresh.named_parameters():
        if name.endswith(("adjacency", "logits")):
            parameter[new[:, None], new] = weights[name][old[:, None], old]
        elif name == "input.bias" and fresh.config.joint_bias:
            parameter[new] = weights[name][old]
        else:
            parameter.copy_(weights[name])
    if shared != list(old_names):  # a column has lost some of its terms
        keep_column_sums_positive(fresh)

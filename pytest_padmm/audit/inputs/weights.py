"""List the weight matrices of a model, and how tensor parallelism would split each."""

import fnmatch
import re
from collections.abc import Iterator

from torch import nn

from ...production.alignment import linear_layers
from ..ranking.layer_sizes import WeightMatrix, usual_split

_OUTPUT = re.compile(r"(o|out|output|c)_proj|output\.dense|\b(o|wo|proj|dense|out_lin)$")


def matrices(model: nn.Module) -> list[WeightMatrix]:
    """List the matrices, each split as the model's `tp_plan` says, or else in the usual way."""
    plan = getattr(model, "tp_plan", None) or {}
    found, widths = [], dict[str, int]()
    for name, features in _features(model):
        # A block's first layer reads the model's width.
        block = re.match(r".+?\.\d+(?=\.)", name)
        width = widths.setdefault(block[0] if block else name.rpartition(".")[0], features[0])
        style = next((way for key, way in plan.items() if fnmatch.fnmatchcase(name, key)), "")
        if "rowwise" in style or "colwise" in style:
            split = 1 if "colwise" in style else 0
        elif re.search(r"\b(gate|router)(\.weight)?$", name) and features[1] < features[0]:
            split = None  # every GPU routes every token
        elif features[0] == features[1] and block and _OUTPUT.search(name):
            split = 0
        else:
            split = usual_split(features, width)
        found.append(WeightMatrix(name, features, split))
    return found


def embedding_lengths(model: nn.Module) -> set[int]:
    return {each.num_embeddings for each in model.modules() if isinstance(each, nn.Embedding)}


def _features(model: nn.Module) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the sizes of linear layers, and of bare matrices such as a stack of experts."""
    for name, module in model.named_modules():
        if sizes := linear_layers.features(module):
            yield name, sizes
        else:
            for key, sizes in linear_layers.bare_matrices(name, module):
                if not re.search("pos|bias|embed", key.rpartition(".")[2]):  # a lookup table
                    yield key, sizes

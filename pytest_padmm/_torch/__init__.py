"""Every private name of torch and Triton that the package uses, with what differs by version.

Each is a `Private` constant in one of these modules, and `manifest` walks them all. Importing any
of them checks torch's version.
"""

import warnings

import torch

from ..errors import TorchChangedError
from ..rules import releases

if _refusal := releases.too_old_message(torch.__version__):
    raise TorchChangedError(_refusal)
if _caution := releases.too_new_message(torch.__version__):
    warnings.warn(_caution, stacklevel=1)

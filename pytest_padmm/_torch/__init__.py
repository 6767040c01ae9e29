"""Every use of a private name of torch. Importing any of it checks torch's version."""

import warnings

import torch

from ..errors import TorchChangedError
from ..rules import releases

if _refusal := releases.refusal(torch.__version__):
    raise TorchChangedError(_refusal)
if _caution := releases.caution(torch.__version__):
    warnings.warn(_caution, stacklevel=1)

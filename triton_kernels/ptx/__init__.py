"""All of the project's inline PTX, as small primitives, each with a portable body for the interpreter."""

from bitwarp.triton_kernels.ptx.barriers import *
from bitwarp.triton_kernels.ptx.bits import *
from bitwarp.triton_kernels.ptx.boxes import *
from bitwarp.triton_kernels.ptx.matrix import *
from bitwarp.triton_kernels.ptx.memory import *
from bitwarp.triton_kernels.ptx.shared import *
from bitwarp.triton_kernels.ptx.warp import *
from bitwarp.triton_kernels.ptx.warpgroup import *

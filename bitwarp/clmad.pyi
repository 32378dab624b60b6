from bitwarp.ops.clmad import *  # noqa: F403

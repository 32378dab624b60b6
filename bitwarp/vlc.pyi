from bitwarp.ops.vlc import *  # noqa: F403

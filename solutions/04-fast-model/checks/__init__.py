"""04-fast-model: from a profile of the network to a schedule for every level of the CPU."""

from .network import fast_cnn
from .schedules import channels_last, fuse_features
from .spaces import search_space
from .targets import cpu_target
from .tiles import cache_blocks, register_tile, threads
from .values import dense_roofline, kernel_profile, pack_weights, plan_tile

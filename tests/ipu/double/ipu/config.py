from enum import Enum

SelectionOrder = Enum("SelectionOrder", "AUTO ZIGZAG SNAKE HOOF", start=0)
DeviceConnectionType = Enum("DeviceConnectionType", "ALWAYS ON_DEMAND NEVER PRE_COMPILE", start=0)
MergeRemoteBuffersBehaviour = Enum(
    "MergeRemoteBuffersBehaviour", "NO_MERGING MERGE IF_BENEFICIAL", start=0
)
SchedulingAlgorithm = Enum(
    "SchedulingAlgorithm", "CHOOSE_BEST CLUSTERING POST_ORDER LOOK_AHEAD SHORTEST_PATH", start=0
)
StochasticRoundingBehaviour = Enum(
    "StochasticRoundingBehaviour", "OFF ON REPLICA_IDENTICAL_ONLY", start=0
)


def _all(default, category, names):
    return {f"{category}{name}": default for name in names.split()}


# An option's type is that of its default.
DEFAULTS = {
    "allow_recompute": False,
    "selection_order": SelectionOrder.AUTO,
    "serialization_output_folder": "",
    **_all([], "", "auto_select_ipus select_ipus"),
    **_all({}, "", "compilation_poplar_options gcl_poplar_options convolutions.poplar_options"),
    **_all({}, "", "matmuls.poplar_options pooling.poplar_options slices.poplar_options"),
    "matmuls.clear_pass_type": False,
    "device_connection.type": DeviceConnectionType.ALWAYS,
    "device_connection.version": "",
    "device_connection.enable_remote_buffers": False,
    **_all(False, "experimental.", "always_rearrange_copies_on_the_host enable_prng_stability"),
    "experimental.enable_remote_buffer_embedding": False,
    **_all(0, "experimental.multi_replica_distribution.", "process_index process_count"),
    **_all(False, "floating_point_behaviour.", "inv div0 oflo nanoo set_all"),
    "floating_point_behaviour.esr": StochasticRoundingBehaviour.OFF,
    "io_tiles.num_io_tiles": 0,
    "io_tiles.place_ops_on_io_tiles": False,
    "io_tiles.available_memory_proportion": 0.9,
    "ipu_model.compile_ipu_code": True,
    "ipu_model.tiles_per_ipu": 0,
    "ipu_model.version": "ipu2",
    "norms.use_stable_statistics": False,
    "norms.experimental.distributed_batch_norm_replica_group_size": 1,
    **_all(False, "optimizations.", "math.fast enable_fast_math combine_embedding_lookups"),
    "optimizations.combine_matmuls": False,
    **_all(
        True, "optimizations.", "math.dot_strength prefetch_data_streams merge_infeed_io_copies"
    ),
    **_all(True, "optimizations.enable_", "graph_outlining gather_simplifier"),
    "optimizations.enable_dynamic_slice_replacement": True,
    **_all(0, "optimizations.maximum_", "cross_replica_sum_buffer_size reduce_scatter_buffer_size"),
    **_all(0, "optimizations.maximum_", "inter_ipu_copies_buffer_size send_recv_cluster_size"),
    **_all(0, "optimizations.maximum_", "reduce_many_buffer_size all_gather_buffer_size"),
    **_all(0, "optimizations.", "triangular_solve_expander_block_size cholesky_block_size"),
    "optimizations.minimum_remote_tensor_size": 128,
    "optimizations.merge_remote_buffers": MergeRemoteBuffersBehaviour.IF_BENEFICIAL,
    "scheduling.algorithm": SchedulingAlgorithm.CHOOSE_BEST,
    "scheduling.maximum_scheduler_lookahead_depth": 5,
    "scheduling.maximum_scheduler_search_space_size": 64,
}
BN_GROUP = "norms.experimental.distributed_batch_norm_replica_group_size"
IO_TILES = "io_tiles.num_io_tiles"
PROCESSES, PROCESS = (
    f"experimental.multi_replica_distribution.process_{n}" for n in ("count", "index")
)

# What `configure_ipu_system` was last given.
system = {}


def check_strings(options):
    if not all(isinstance(text, str) for pair in options.items() for text in pair):
        raise TypeError(f"Poplar's options are strings, unlike {options}")


class _Category:
    def __init__(self, values, prefix):
        vars(self).update(_values=values, _prefix=prefix)

    def __getattr__(self, name):
        key = self._prefix + name
        if key in self._values:
            return self._values[key]
        if not any(option.startswith(f"{key}.") for option in self._values):
            raise ValueError(f"{key} is not an option")
        return _Category(self._values, f"{key}.")

    def __setattr__(self, name, value):
        key = self._prefix + name
        if isinstance(getattr(self, name), _Category):
            raise Exception(f"{key} is a category")
        several = DEFAULTS[key] == [] and isinstance(value, (list, tuple))
        wanted = int if DEFAULTS[key] == [] else type(DEFAULTS[key])
        if any(type(item) is not wanted for item in (value if several else [value])):
            raise TypeError(f"{key} takes a {wanted.__name__}, not {value!r}")
        self._values[key] = value


class IPUConfig(_Category):
    def __init__(self):
        super().__init__(dict(DEFAULTS), "")

    def configure_ipu_system(self, device="cpu"):
        values = self._values
        for key in (key for key in values if key.endswith("poplar_options")):
            check_strings(values[key])
        chosen = values["select_ipus"]
        if values["auto_select_ipus"] != [] and chosen != []:
            raise Exception("auto_select_ipus excludes select_ipus")
        offline = values["device_connection.type"].name in ("NEVER", "PRE_COMPILE")
        problems = {
            "an id repeats": not isinstance(chosen, int) and len(set(chosen)) < len(chosen),
            "no such process": values[PROCESSES] and not 0 <= values[PROCESS] < values[PROCESSES],
            "no version to compile for": offline and not values["device_connection.version"],
            "no I/O tiles": values["io_tiles.place_ops_on_io_tiles"] and not values[IO_TILES],
            "an empty batch norm group": values[BN_GROUP] < 1,
            "I/O tiles with distributed batch norm": values[BN_GROUP] > 1 and values[IO_TILES],
        }
        for problem in filter(problems.get, problems):
            raise ValueError(problem)
        system.update(values)

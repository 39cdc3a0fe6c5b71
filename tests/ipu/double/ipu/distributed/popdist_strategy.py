from ..ipu_strategy import IPUStrategyV1


class PopDistStrategy(IPUStrategyV1):
    def __init__(
        self,
        ipu_device="/device:IPU:0",
        add_ipu_cross_replica_reductions=True,
        enable_dataset_iterators=True,
        enable_keras_extensions=True,
    ):
        super().__init__()

from . import getInstanceIndex, setting


def set_ipu_config(config, ipus_per_replica=None, configure_device=True):
    assert ipus_per_replica == setting("IPUS_PER_REPLICA")
    assert config.auto_select_ipus == []
    config.auto_select_ipus = ipus_per_replica * setting("NUM_REPLICAS") // setting("NUM_INSTANCES")
    config.experimental.multi_replica_distribution.process_count = setting("NUM_INSTANCES")
    config.experimental.multi_replica_distribution.process_index = getInstanceIndex()

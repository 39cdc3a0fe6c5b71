"""Abbreviated flags. One that release 0.1.0 understood keeps its meaning as flags are added."""

from collections.abc import Collection

from reprotrain.recipes.options import OPTION_INFO
from reprotrain.recipes.reference import flag
from reprotrain.recipes.settings import COMMON_NAMES

_FIRST_OPTIONS = """
BN_decay BN_span abs_end_learning_rate abs_learning_rate adam_betas adam_epsilon attention_window
auxiliary_loss_weight available_memory_proportion base_learning_rate_exponent batch_norm
batches_per_step block_nesterov block_reset block_size block_survival_prob caption_tokens
ckpt_epochs_offset ckpts_per_epoch colour_jitter context_frames convolution_groups crop crop_range
cutmix_lambda cutmix_version data_dir dataset dataset_cache depth_coefficient depth_divisor device
disable_variable_offloading dropout_rate dynamic_loss_scaling eight_bit_io enable_conv_dithering
enable_half_partials enable_recomputation epoch_size epochs epochs_per_ckpt epochs_per_sync
executable_cache_path expand_ratio force_unstable_norm force_weight_to_fp32 frames
fused_preprocessing gather_conv_output gcl_max_broadcast_size generated_data global_batch_size
gradient_accumulation_count gradient_clip gradient_mean_reduce_re group_dim group_norm groups
hostside_image_mixing hostside_norm identical_replica_seeding image_size init_path
internal_exchange_optimisation_target ipu_python ipus iterations keep_ckpts label_offset
label_smoothing lars_eeta lars_epsilon lars_skip_list lars_weight_decay learning_rate_decay
learning_rate_epochs learning_rate_samples learning_rate_schedule learning_rates least_crop_area
load_temporal_fix log_dir log_freq logs logs_path logs_per_epoch loss_scaling lr_decay_epochs
lr_decay_rate lr_drops lr_schedule max_cross_replica_buffer_size max_frames
max_reduce_many_buffer_size micro_batch_size min_remote_tensor_size mirror mixup_alpha
mlperf_logging model model_size momentum momentum_epochs momentum_time_constants name_suffix
nesterov norm_epsilon normalise_input offload_fp32_weight_copy on_demand only_use_slic_vmac_16
optimiser patch_size pipeline pipeline_num_parallel pipeline_schedule pipeline_splits pixel_mean
pixel_scale poly_lr_decay_power poly_lr_end_ratio precision proxy_epsilon proxy_norm proxy_recompute
quantization_bits raw_pixels replicas resize_method resnet_variant restart restore_path
rmsprop_base_decay_exp rmsprop_decay rmsprop_epsilon saturate_on_overflow se seed shards shuffle
skip_broken snapshot_seconds split_seed stable_norm standard_imagenet standardise_features
stochastic_rounding strict_precision syncs_per_epoch tensorboard_logdir text_model time_init
top_width train_with_valid_preprocessing truncation_length unit_gain use_bypass use_relu validation
validation_crop_share validation_frames validation_micro_batch_size validation_share variable_filter
variance_time_constant video_model wandb warm_start_samples warmup_epochs weight_avg_N
weight_avg_exp weight_decay widenet width_coefficient worker_timeout workers
""".split()  # noqa: SIM905
_LATER_FLAGS = {
    flag(prefix + key)
    for key in {*OPTION_INFO, *COMMON_NAMES} - {*_FIRST_OPTIONS}
    for prefix in ("", "no_")
} | {"--help-all"}


def spelt_out(argument: str, flags: Collection[str]) -> str:
    """The argument with its flag in full, if that abbreviates just one of the first `flags`."""
    name, equals, value = argument.partition("=")
    if not name.startswith("--") or name in flags:
        return argument
    meant = [each for each in flags if each.startswith(name) and each not in _LATER_FLAGS]
    return meant[0] + equals + value if len(meant) == 1 else argument

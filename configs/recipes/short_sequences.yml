# CNTK's speech and spelling models, set up to give a useful result in minutes on a CPU.

an4_speech_lstm_short:
  description: CNTK's speech LSTM and optimiser, for 6 passes in 8 streams
  model: speech_lstm
  dataset: an4
  standardise_features: true
  micro_batch_size: 2000
  epochs: 6
  learning_rates: [0.0003, 0.00006]
  learning_rate_epochs: [5]

cmudict_seq2seq_short:
  description: CNTK's letters-to-phonemes model at half its width, for 2 passes of AdamW
  model: seq2seq
  model_size: 256
  dataset: cmudict
  micro_batch_size: 512
  epochs: 2
  optimiser: AdamW
  adam_betas: [0.9, 0.98]
  lr_schedule: cosine
  abs_learning_rate: 0.004
  warmup_epochs: 0.05

an4_speech_lstm_short:
  metric: val_frame_error
  floor: 42
  origin: target
  statistic: one run's frame error on every eighth speaker, which a linear model puts at 47.4
  source: reprotrain; CNTK has no held-out set for AN4, and published no error
  caveat: this is not a CNTK figure

cmudict_seq2seq_short:
  metric: val_word_error
  floor: 45
  examples: 11994
  origin: target
  statistic: one short run's word error on the test split; models trained to the end reach 20 to 25
  source: reprotrain; CNTK published no error for this model
  caveat: this is not a CNTK figure

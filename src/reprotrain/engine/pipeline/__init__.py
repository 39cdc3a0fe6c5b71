"""Running a layout on a CPU or GPUs: variables, compiled steps, device threads and the update."""

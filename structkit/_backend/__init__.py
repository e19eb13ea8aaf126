"""What computing rests on: batches, the seam between hosts and devices, tile sizes, BLAS and memory."""

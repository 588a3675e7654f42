// Reverses a row through shared memory, and counts its positive elements.
__global__ void mirror(const float* x, float* mirrored, int* positive) {
  __shared__ float row[N];
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < N) row[at] = x[at];
  __syncthreads();
  if (at >= N) return;
  mirrored[at] = fmaxf(row[N - 1 - at], -100.0f);
  if (at == 0) {
    for (int i = 0; i < N; i++) *positive += row[i] > 0;
  }
}

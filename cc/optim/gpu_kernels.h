#ifndef GRADWIRE_CC_OPTIM_GPU_KERNELS_H_
#define GRADWIRE_CC_OPTIM_GPU_KERNELS_H_

namespace gradwire {

// Returns gpu_kernels.cu as PTX.
const char* GpuKernels();

}  // namespace gradwire

#endif  // GRADWIRE_CC_OPTIM_GPU_KERNELS_H_

// The one source file of heed::compiled.
#include <heed/kernels.hpp>

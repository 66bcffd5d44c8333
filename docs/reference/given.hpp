// The names that the headers' lines of use take for granted; see make.py.
#pragma once

#include <heed/bench.hpp>
#include <heed/models.hpp>
#include <iostream>

namespace given {

extern heed::Tensor<float, 4> q, k, v, grad_out;
extern heed::Tensor<float, 3> rows;
extern heed::Tensor<float, 2> x, out, weight;
extern heed::Tensor<float, 1> bias;
extern heed::Tensor<bool, 2> mask;
extern Eigen::MatrixXf m;
extern std::vector<int> ids;
extern heed::Index tokens;
extern heed::Context context;
extern heed::AttentionState<float> state, other;
extern heed::Linear<float> linear;
extern heed::MultiHeadAttention<float> layer;
extern heed::TransformerLayer<float> block;
extern heed::KvCache<float> cache;
extern heed::Rope rope;
extern heed::AdamW optimiser;
extern heed::Checkpoint file;
extern heed::SafetensorsWriter writer;
extern int argc;
extern char** argv;
bool my_kernel(const heed::bench::Call& call);
heed::bench::Prepared my_preparation(const heed::bench::Call& call);
#ifdef MPI_VERSION
extern heed::mpi::Group group;
#endif

}  // namespace given

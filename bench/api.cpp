// The part of heed_api.so that is not generated.
#include "api.hpp"

void bench::write_result(const heed::detail::WideView& result, double* to, heed::Index room) {
  if (result.size() != room) return;
  heed::detail::visit_element(result.type, [&]<class T>(T) {
    const heed::View<const T, 6> from(reinterpret_cast<const T*>(result.data), result.extents, result.strides);
    heed::detail::for_each_index(from.extents(), [&](const auto& at) { *to++ = static_cast<double>(from(at)); });
  });
}

extern "C" {

heed::Context* api_context(heed::Index threads, heed::Index fast) {
  return new heed::Context(threads, fast != 0 ? heed::Precision::fast() : heed::Precision::full());
}
void api_run(bench::ApiJob* job, double* result, heed::Index room) { (*job)(result, room); }
void api_free(bench::ApiJob* job) { delete job; }
}

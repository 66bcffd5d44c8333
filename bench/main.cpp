// heed-bench: the suite, and the benchmarks that the other files here register.
#include <heed/bench.hpp>

int main(int argc, char** argv) { return heed::bench::run(argc, argv); }

// error: only their layout knows where paged rows lie
#include <embedbag/embedbag.hpp>

struct paged : embedbag::layout::f32 {
  float* row(float* data, std::int64_t stride, std::int64_t id) const { return data + (id ^ 1) * stride; }
};

bool move(embedbag::table_view<const paged> items) { return embedbag::move_to_huge_pages(items); }

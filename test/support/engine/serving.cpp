#include "support/engine/engine_on.hpp"

namespace test::inline EMBEDBAG_TEST_BUILD {
namespace {

// Copies the values into `bytes` as integers of the type given, and calls function(their view).
template <class Function>
void as_integers(const id_list& values, integer type, array<std::uint8_t>& bytes, const Function& function) {
  const auto as = [&]<class T>(T /*type*/) {
    const std::vector<T> typed = vector_of<T>(values);
    const auto* const first = reinterpret_cast<const std::uint8_t*>(typed.data());
    bytes = upload(std::vector<std::uint8_t>(first, first + typed.size() * sizeof(T)));
    function(eb::array_view<const T, space>(reinterpret_cast<const T*>(bytes.data()), count(values)));
  };
  if (type == integer::int64) as(std::int64_t{});
  if (type == integer::int32) as(std::int32_t{});
  if (type == integer::uint32) as(std::uint32_t{});
  if (type == integer::uint64) as(std::uint64_t{});
}

}  // namespace

batch_mirror::batch_mirror(const batch& source) {
  eb::bag_options<space> options{.padding_id = source.padding_id};
  if (source.skip_bad_ids) options.on_bad_id = eb::bad_id::skip;
  if (source.weights) options.weights = weights_ = upload(*source.weights);
  id_list offsets = source.offsets;
  if (source.given_as == form::starts) offsets.pop_back();
  as_integers(source.ids, source.id_type, ids_, [&](auto ids) {
    if (source.given_as == form::fixed) {
      bags = eb::fixed_bags(ids, offsets.size() > 1 ? offsets[1] : 1, options);
      return;
    }
    as_integers(offsets, source.offset_type, offsets_, [&](auto cuts) {
      bags = source.given_as == form::starts ? eb::bags_from_starts(ids, cuts, options) : eb::bags(ids, cuts, options);
    });
  });
}

void engine_on::lookup(pool rule, const stored& table, const batch& bags, stored& out) {
  mirror rows(table);
  mirror results(out);
  const batch_mirror placed(bags);
  results.written_by(be_, out, [&] {
    with_any_format(table.kind, [&]<format Kind>() {
      const auto into = [&]<format Out>() {
        eb::lookup(be_, rows.table<Kind>(), placed.bags, results.matrix<Out>(), pooling_for(rule));
      };
      if constexpr (Kind == format::f64) {
        with_format<format::f64>(out.kind, into);
      } else {
        with_format<format::f32, format::f16, format::bf16>(out.kind, into);
      }
    });
  });
}

void engine_on::segment_reduce(pool rule, const stored& values, const id_list& segment_ids, stored& out) {
  mirror rows(values);
  mirror results(out);
  const auto ids = upload(segment_ids);
  results.written_by(be_, out, [&] {
    eb::segment_reduce(be_, rows.matrix<format::f32>(), ids, results.matrix<format::f32>(), {}, pooling_for(rule));
  });
}

void engine_on::convert(const stored& from, stored& to) {
  mirror source(from);
  mirror target(to);
  const auto between = [&]<format From, format To>() { eb::convert(be_, source.table<From>(), target.table<To>()); };
  target.written_by(be_, to, [&] {
    if (from.kind == format::f32) {
      with_any_format(to.kind, [&]<format To>() { between.template operator()<format::f32, To>(); });
    } else if (to.kind == format::f32) {
      with_any_format(from.kind, [&]<format From>() { between.template operator()<From, format::f32>(); });
    } else {
      with_format<format::f16, format::q4>(from.kind, [&]<format From>() {
        with_format<format::q4>(to.kind, [&]<format To>() { between.template operator()<From, To>(); });
      });
    }
  });
}

void engine_on::assign_rows(stored& table, const id_list& ids, const stored& values) {
  mirror rows(table);
  mirror source(values);
  const auto placed = upload(ids);
  rows.written_by(be_, table, [&] {
    with_format<format::f32, format::f64, format::bf16, format::q8, format::q2>(table.kind, [&]<format Kind>() {
      eb::assign_rows(be_, rows.table<Kind>(), placed, source.matrix<arithmetic_for<Kind>>());
    });
  });
}

void engine_on::initialize(stored& table, const distribution& values) {
  const auto [normal, first, second, seed] = values;
  const auto chosen = normal ? eb::initializer(eb::normal{first, second, seed}) : eb::uniform{first, second, seed};
  mirror rows(table);
  rows.written_by(be_, table, [&] {
    with_format<format::f32, format::f64, format::f16>(
        table.kind, [&]<format Kind>() { eb::initialize(be_, rows.table<Kind>(), chosen); });
  });
}

}  // namespace test::inline EMBEDBAG_TEST_BUILD

namespace test {

#ifdef EMBEDBAG_TEST_CUDA
std::shared_ptr<engine> cuda_engine() { return std::make_shared<engine_on>("cuda"); }
#else
engine_list host_engines() {
  struct backwards_executor {
    int concurrency() const { return 7; }
    void parallel_for(std::int64_t tasks, const eb::task_ref& task) const {
      while (tasks > 0) task(--tasks);
    }
  };
  static const backwards_executor backwards;
  static eb::thread_pool threads(3);

  engine_list all;
  const auto add = [&](const char* how, const eb::backend::host_options& options) {
    all.push_back(std::make_shared<engine_on>(text(name(eb::backend::host(options).isa()), how), options));
  };
  for (const eb::isa set : {eb::isa::avx512, eb::isa::avx2, eb::isa::neon, eb::isa::portable}) {
    if (eb::best_isa(set) == set) add("", {.max_isa = set});
  }
  add(" with three threads", {.executor = threads});
  add(" run backwards", {.executor = backwards});
  return all;
}
#endif

}  // namespace test

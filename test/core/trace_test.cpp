#include <embedbag/trace.hpp>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "support/catch.hpp"

namespace eb = embedbag;
using Catch::Matchers::ContainsSubstring;

namespace {

struct traced {
  eb::recorder_ref target;
  eb::recorder_ref recorder() const { return target; }
};

/// Writes scopes down as nested brackets.
struct bracket_recorder {
  std::string text;
  void open_scope(std::string_view name) { text.append(name) += '('; }
  void close_scope() { text += ')'; }
};

std::string outline(const eb::trace_recorder& recorder) {
  std::string text;
  for (const eb::scope_total& total : recorder.totals()) {
    text += std::to_string(total.depth) + ":" + total.name + "*" + std::to_string(total.calls) + " ";
  }
  return text;
}

int occurrences(const std::string& text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace

TEST_CASE("scopes nest, and close when an exception leaves them") {
  bracket_recorder recorder;
  const traced backend{recorder};
  const auto fail = eb::named_call(backend, "fail", [] { throw std::runtime_error("no"); });
  {
    const eb::trace_scope outer(backend, "outer");
    CHECK_THROWS_AS(fail(), std::runtime_error);
    const eb::trace_scope inner(backend, "inner");
  }
  CHECK(recorder.text == "outer(fail()inner())");
}

TEST_CASE("named_call forwards arguments and results, and keeps its name") {
  bracket_recorder recorder;
  const traced backend{recorder};
  auto add = eb::named_call(backend, std::string("a name too long to be stored in place"),
                            [sum = 0](std::unique_ptr<int> term) mutable -> int& { return sum += *term; });
  add(std::make_unique<int>(2)) += 10;
  CHECK(add(std::make_unique<int>(3)) == 15);
  CHECK(occurrences(recorder.text, "a name too long to be stored in place()") == 2);

  const traced unrecorded;
  CHECK(eb::named_call(unrecorded, "twice", [](int value) { return 2 * value; })(4) == 8);
}

TEST_CASE("a back end's own profiler hears of scopes without a recorder") {
  static bracket_recorder heard;
  struct profiled_primitives {
    struct profiler {
      static void open_scope(std::string_view name) { heard.open_scope(name); }
      static void close_scope() { heard.close_scope(); }
    };
  };
  class profiled : public traced {
    friend eb::detail::access;
    [[maybe_unused]] profiled_primitives internals_;
  };
  {
    const eb::trace_scope scope(profiled{}, "lookup");
  }
  CHECK(heard.text == "lookup()");
}

TEST_CASE("totals keep one name apart under different scopes, and own time leaves out inner time") {
  eb::trace_recorder recorder;
  const traced backend{recorder};
  const auto nap = eb::named_call(backend, "nap", [] { std::this_thread::sleep_for(std::chrono::milliseconds(2)); });
  for (int step = 0; step < 3; ++step) eb::named_call(backend, "step", nap)();
  nap();

  REQUIRE(outline(recorder) == "0:step*3 1:nap*3 0:nap*1 ");
  const auto totals = recorder.totals();
  CHECK(totals[1].seconds >= 0.006);
  CHECK(totals[0].own_seconds + totals[1].seconds == Catch::Approx(totals[0].seconds));
  CHECK_THAT(recorder.summary(), ContainsSubstring("  step\n         3 ") && ContainsSubstring("    nap\n"));
}

TEST_CASE("names stay text in the Chrome trace") {
  eb::trace_recorder recorder({.process = 3});
  const traced backend{recorder};
  using namespace std::string_view_literals;
  {
    const eb::trace_scope scope(backend, "\"},{\\\n\0 caf\xc3\xa9 \xff \xc0\xaf \xed\xa0\x80 \xe2\x82"sv);
  }
  CHECK_THAT(recorder.chrome_trace(),
             ContainsSubstring(R"({"ph":"X","name":"\"},{\\\u000a\u0000 caf)"
                               "\xc3\xa9"
                               R"( \ufffd \ufffd\ufffd \ufffd\ufffd\ufffd \ufffd\ufffd","pid":3,"tid":1,"ts":)"));
  CHECK(occurrences(recorder.summary(), "\n") == 2);
}

TEST_CASE("the trace is bounded, says what it dropped, and leaves out open scopes") {
  eb::trace_recorder recorder({.max_events = 3});
  const traced backend{recorder};
  const eb::trace_scope still_open(backend, "all");
  for (int step = 0; step < 10; ++step) eb::named_call(backend, "step", [] {})();

  CHECK(outline(recorder) == "0:all*0 1:step*10 ");
  CHECK(recorder.dropped_events() == 8);
  CHECK(occurrences(recorder.chrome_trace(), R"("ph")") == 2);
  CHECK_THAT(recorder.chrome_trace(), ContainsSubstring(R"("dropped_events":8})"));
  CHECK_THROWS_WITH(eb::trace_recorder({.max_events = -1}), ContainsSubstring("max_events is -1"));
}

TEST_CASE("the trace is saved, or the path is named") {
  eb::trace_recorder recorder;
  {
    const eb::trace_scope scope(traced{recorder}, "step");
  }
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  const std::string path = (std::filesystem::temp_directory_path() / ("trace-" + std::to_string(now))).string();

  CHECK_THROWS_WITH(recorder.save_chrome_trace(path + "/missing"), ContainsSubstring(path + "/missing: No such"));
  recorder.save_chrome_trace(path);
  std::ifstream file(path);
  CHECK(std::string(std::istreambuf_iterator<char>(file), {}) == recorder.chrome_trace());
  std::filesystem::remove(path);
}

TEST_CASE("threads share a recorder, each with its own nesting", "[threads]") {
  eb::trace_recorder recorder;
  const traced backend{recorder};
  const auto work = eb::named_call(backend, "work", [&] {
    for (int step = 0; step < 500; ++step) eb::named_call(backend, "step", [] {})();
  });
  std::thread other(work);
  work();
  other.join();

  CHECK(outline(recorder) == "0:work*2 1:step*1000 ");
  CHECK(occurrences(recorder.chrome_trace(), R"("tid":2,)") == 501);
}

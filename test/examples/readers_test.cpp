// The examples' files, as people save them.
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "click_model/click_log.hpp"
#include "recommender/interactions.hpp"
#include "support/catch.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using names = std::vector<std::string>;

example::interactions read_pairs(const std::string& text) { return example::read_interactions({"pairs.csv", text}); }
example::click_log read_clicks(const std::string& text) { return example::read_click_log({"clicks.tsv", text}); }

// A line of a click log: the given cells, then `filler` up to 40 columns.
std::string click_line(names cells, const std::string& separator = "\t", const std::string& filler = "") {
  cells.resize(1 + example::click_features, filler);
  std::string line = cells[0];
  for (std::size_t i = 1; i < cells.size(); ++i) line += separator + cells[i];
  return line + "\n";
}

}  // namespace

TEST_CASE("every usual form of a file of pairs reads the same", "[examples]") {
  const std::string text =
      GENERATE(as<std::string>{},  //
               "7,30\n7,10\n8,10\n", "7\t30\n7\t10\n8\t10", "7;30;4,5\n7;10;3,5\n8;10;1,0\n",
               "7::30::a,b\n7::10::c,d\n8::10::e,f\n", "7,30,a;b\n7,10,c;d\n8,10,e;f\n",
               "user,item\r\n7,30\r\n7,10\r\n8,10\r\n", "7,30\r7,10\r8,10\r", "sep=;\n7;30\n7;10\n8;10",
               "\xEF\xBB\xBF\"7\",\"30\"\n7,10\n8,10\n", "\n7 , 30\n\n,,\n 7,10 \n8,10\n\n",
               "col1,col2\n7,30\n7,10\n7,30\n8,10\n", "Ratings, May\nuser,item\n7,30\n7,10\n8,10",
               "user,item\n7,30\n7,10\nuser,item\n8,10\n", "7,30,\"two\nlines\"\n7,10\n8,10\n");
  CAPTURE(text);
  const auto data = read_pairs(text);
  CHECK(data.user_names == names{"7", "8"});
  CHECK(data.item_names == names{"30", "10"});
  CHECK(data.items_of == example::histories{{0, 1}, {1}});
}

TEST_CASE("ids may be any text", "[examples]") {
  CHECK(read_pairs("ann,\"Good, the \"\"Bad\"\"\"\nann,Amélie\n").item_names == names{"Good, the \"Bad\"", "Amélie"});
  CHECK(read_pairs("Doe, J\t\"Weird Al\" Y\nDoe, J\tABBA\n").item_names == names{"\"Weird Al\" Y", "ABBA"});
  CHECK(read_pairs("1,007\n1,7\n").item_names == names{"007", "7"});
}

TEST_CASE("a first line of text is a header only if it is not like the pairs", "[examples]") {
  CHECK(read_pairs("who,what\nann,tea\nbob,rum\n").user_names == names{"ann", "bob"});
  CHECK(read_pairs("who,what\nann,tea\nbob,rum\n").header == "who, what");
  CHECK(read_pairs("ann,tea\nbob,tea\n").user_names == names{"ann", "bob"});
  CHECK(read_pairs("ann,tea\nann,rum\n").item_names == names{"tea", "rum"});
  CHECK(read_pairs("u1,i1\nu2,i2\n").user_names == names{"u1", "u2"});
}

TEST_CASE("a bad file of pairs is refused with its line and the cause", "[examples]") {
  CHECK_THROWS_WITH(read_pairs("1,2\r\n\r\n3\r\n"),
                    ContainsSubstring("pairs.csv, line 3: expected a user and an item"));
  CHECK_THROWS_WITH(read_pairs("1,2\n3,4\n5;6\n"), ContainsSubstring("line 3") && ContainsSubstring("by ','"));
  CHECK_THROWS_WITH(read_pairs("1,2\n,4\n"), ContainsSubstring("line 2"));
  CHECK_THROWS_WITH(read_pairs("1 2\n"), ContainsSubstring("a comma, semicolon, tab or '::'"));
  CHECK_THROWS_WITH(read_pairs("My ratings\n1,2\n"), ContainsSubstring("line 1") && ContainsSubstring("My ratings"));
  CHECK_THROWS_WITH(read_pairs("1,2\n3,\"4\n5,6\n"), ContainsSubstring("line 2: a quote is never closed"));
  CHECK_THROWS_WITH(read_pairs("1,\"2\n3,\"4\"\n"), ContainsSubstring("line 1: a quote is not closed"));
  CHECK_THROWS_WITH(read_pairs(std::string{'1', 0, ',', 0}), ContainsSubstring("UTF-16"));
  CHECK_THROWS_WITH(read_pairs(""), ContainsSubstring("no user-item pairs"));
  CHECK_THROWS_WITH(read_pairs("user,item\n"), ContainsSubstring("no user-item pairs"));
  CHECK_THROWS_WITH(example::delimited_file::open(EMBEDBAG_TEST_DIR), ContainsSubstring("cannot be read"));
  CHECK_THROWS_WITH(example::delimited_file::open(EMBEDBAG_TEST_DIR "/absent"), ContainsSubstring("absent: cannot"));
}

TEST_CASE("a click log's integers are bucketed, and an empty cell is a value of its own", "[examples]") {
  const std::string separator = GENERATE(as<std::string>{}, "\t", ",", ";");
  const std::string header = GENERATE(false, true) ? click_line({"label"}, separator, "name") : "";
  const auto log = read_clicks(header + click_line({"1", "-1", "0", "2", "3", "4", "7.0", "8"}, separator) +
                               click_line({"0"}, separator, "5"));
  CHECK(log.clicked == std::vector{true, false});
  const std::vector<std::int64_t> wanted{-1, 0, 2, 3, 4, 4, 5, example::category_key("")};
  for (std::size_t feature = 0; feature < wanted.size(); ++feature) CHECK(log.keys[feature][0] == wanted[feature]);
  CHECK(log.keys.back() == std::vector{example::category_key(""), example::category_key("5")});
}

TEST_CASE("a bad click log is refused with its line and the cause", "[examples]") {
  const std::string good = click_line({"0"});
  CHECK_THROWS_WITH(read_clicks(good + "1\t2\t3\n"), ContainsSubstring("clicks.tsv, line 2: expected 40 columns"));
  CHECK_THROWS_WITH(read_clicks(good + click_line({"2"})), ContainsSubstring("line 2: the label is '2'"));
  CHECK_THROWS_WITH(read_clicks(click_line({"yes"}, "\t", "5")), ContainsSubstring("line 1: the label is 'yes'"));
  for (const std::string cell : {"1,382", "1.5", "nan", "inf", "1e30"}) {
    CHECK_THROWS_WITH(read_clicks(click_line({"1", "", cell})), ContainsSubstring("I2 is '" + cell + "'"));
  }
  CHECK_THROWS_WITH(read_clicks("\n"), ContainsSubstring("no samples"));
}

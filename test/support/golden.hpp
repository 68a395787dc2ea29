// Reads the files in test/golden.
#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/grid.hpp"

namespace test {

class golden {
 public:
  explicit golden(const std::string& source) {
    std::ifstream file(EMBEDBAG_TEST_DIR "/golden/" + source + ".txt");
    std::string name;
    std::getline(file, name);
    for (std::int64_t rows = 0, cols = 0; file >> name >> rows >> cols;) {
      grid& read = arrays_[name] = grid(rows, cols);
      for (double& value : read.values) file >> value;
    }
  }

  const grid& operator[](const std::string& name) const {
    if (!arrays_.contains(name)) throw std::out_of_range("the golden file has no array " + name);
    return arrays_.at(name);
  }

  std::vector<std::int64_t> integers(const std::string& name, std::int64_t row = 0) const {
    return vector_of<std::int64_t>((*this)[name].part(row, 1).values);
  }

  std::vector<float> floats(const std::string& name) const { return vector_of<float>((*this)[name].values); }

  static constexpr int steps = 20;
  static double rate_at(int step) { return step < steps / 2 ? 0.125 : 0.0625; }

 private:
  std::map<std::string, grid> arrays_;
};

}  // namespace test

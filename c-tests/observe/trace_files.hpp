// Reads traces back.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/check.hpp"

namespace test {

enum Column {
  Thread,
  Time,
  Action,
  Pointer,
  Size,
  Stream,
  Device,
  Kind,
  Name,
  Scope,
  Held,
  Stack,
  Unpooled,
  Reason,
  Spilled,
  columns
};
using Row = std::vector<std::string>;

// Works in an empty folder for as long as it lives. A failed test leaves the folder behind.
struct Folder {
  std::string path = std::filesystem::temp_directory_path() / "cudapool-trace-XXXXXX";
  Folder() {
    CHECK(mkdtemp(path.data()));
    std::filesystem::current_path(path);
  }
  ~Folder() { std::filesystem::remove_all(path); }

  std::vector<std::string> files() const {
    std::vector<std::string> names;
    for (const auto &entry : std::filesystem::directory_iterator(path)) names.push_back(entry.path().filename());
    return names;
  }
};

// Every row must be whole. Fields keep their quotes.
inline std::vector<Row> read_trace(const std::string &path) {
  std::ifstream file(path);
  std::string line;
  CHECK(std::getline(file, line));
  CHECK(line == "Thread,Time,Action,Pointer,Size,Stream,Device,Kind,Name,Scope,Held,Stack,Unpooled,Reason,Spilled");
  std::vector<Row> rows;
  while (std::getline(file, line)) {
    CHECK(!file.eof());
    Row row(1);
    bool quoted = false;
    for (char letter : line) {
      quoted ^= letter == '"';
      if (letter == ',' && !quoted)
        row.emplace_back();
      else
        row.back() += letter;
    }
    CHECK_EQ(row.size(), columns);
    rows.push_back(row);
  }
  return rows;
}

// The columns from `first` to `last`, as they stand in the file.
inline std::string join(const Row &row, Column first, Column last) {
  std::string text = row[first];
  for (int column = first + 1; column <= last; column++) text += "," + row[column];
  return text;
}

}  // namespace test

#define CHECK_TEXT(left, right) CHECK_CONTAINS(("<" + (left) + ">").c_str(), ("<" + std::string(right) + ">").c_str())

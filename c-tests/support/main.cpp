#include <cstdio>
#include <cstring>

#include "check.hpp"

int main(int argc, char **argv) {
  for (auto *entry = test::Case::first; entry && argc > 1; entry = entry->next) {
    if (strcmp(entry->name, argv[1]) != 0) continue;
    test::arguments = argv + 2;
    entry->run();
    return 0;
  }
  fprintf(stderr, "usage: %s CASE [ARGUMENT...]\ncases:\n", argv[0]);
  for (auto *entry = test::Case::first; entry; entry = entry->next) fprintf(stderr, "  %s\n", entry->name);
  return 2;
}

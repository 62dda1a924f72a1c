/* Loads each library that it is given, privately and lazily, as plug-ins are loaded. It runs the last one's main. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **libraries) {
  void *library = NULL;
  for (int i = 1; i < count; i++)
    if (!(library = dlopen(libraries[i], RTLD_LAZY | RTLD_LOCAL))) return fputs(dlerror(), stderr), 1;
  return ((int (*)(int, char **))dlsym(library, "main"))(1, libraries);
}

/* Redirects the functions that loaded libraries import, by rewriting their global offset tables. */
#pragma once

#include "base/base.h"

typedef struct {
  const char *symbol; /* A trailing '*' matches any ending. */
  void *replacement;
  void **original;                     /* Filled in at the first match, unless it is set already. NULL takes any. */
  bool (*wanted)(const char *library); /* NULL means every library but this one. */
  size_t patched;
} Import;

/* Patches what is loaded now, and remembers the imports for `patch_refresh`. They must outlive the process. */
void patch_imports(Import *imports, size_t count);
/* Patches the libraries that were loaded since the last time. Returns whether there were any. */
bool patch_refresh(void);
/* The same, if this handle of dlopen's is that of a new library. The next `patch_refresh` then returns true. */
void patch_follow(void *handle);

/* `undecided` is an import that was left alone because it is not bound yet and has two definitions, or NULL. */
typedef void (*Visitor)(const char *library, const char *undecided);
/* As `patch_imports`, and calls the visitor, of which there is one, once for each library after it is patched. */
void patch_imports_and_visit(Import *imports, size_t count, Visitor visitor);

/* Stores a pointer, also in memory that the loader made read-only. */
bool patch_word(void **word, void *value);
/* The same from any thread at any time. Another that is patching might make the page read-only again too early. */
void patch_word_unless_busy(void **word, void *value);
/* A symbol of an already loaded library or of its dependencies, or NULL. */
void *patch_symbol(const char *library, const char *symbol);
/* What a loaded library's import is bound to. NULL if it has no such import, or the loader has not bound it yet. */
void *patch_binding(const char *library, const char *symbol);
/* Whether a loaded library does more with an import than to call it, as far as its relocations tell. */
bool patch_takes_address(const char *library, const char *symbol);
/* An executable that is not position-independent gives everyone its own stub as the address of some functions that it
 * imports. This finds the function behind such a stub, and returns any other address as it is. */
void *patch_definition(void *address, const char *name);
/* The path of the library that holds the address, always as the same pointer, or NULL. */
const char *patch_library_of(const void *address);

/* Reference-counted string interning, as for port names. Equal strings get equal pointers. */
#pragma once

/* A NULL `text` gives the empty string. */
const char *intern_string(const char *text);
void intern_release(const char *interned);

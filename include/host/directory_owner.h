#pragma once

/* The package's user leaves directories that a container's root cannot enter, as it lacks
 * CAP_DAC_OVERRIDE. This changes the owner of `path` and its files to our user, which needs
 * CAP_CHOWN. */
void directory_take_ownership(const char *path);

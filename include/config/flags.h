/* Command lines in the style of Kubernetes' programs. One table gives parsing and help. */
#pragma once

#include "base/clock.h"
#include "base/log.h"

enum exit_status { EXIT_USAGE = 2, EXIT_RISK = 3 };

/* The comment is the type of the member that the flag fills. */
enum flag_type {
    FLAG_STRING,   /* char *, NULL if empty */
    FLAG_LIST,     /* char *, with commas; repeating the flag adds to it */
    FLAG_BOOL,     /* bool */
    FLAG_INTEGER,  /* int64_t */
    FLAG_DECIMAL,  /* none: only checked */
    FLAG_DURATION, /* usec */
    FLAG_SECONDS,  /* usec, from a number of seconds above 0 */
};

constexpr size_t NO_EFFECT = SIZE_MAX;

struct flag {
    const char *name; /* NULL for a setting that only the config file has */
    enum flag_type type;
    size_t offset;       /* or NO_EFFECT */
    const char *operand; /* the placeholder for its value in the help */
    const char *help;    /* NULL hides it */
    const char *default_value;
    const char *field; /* its path in the config file */
    char letter;
    bool allows_zero_seconds; /* for FLAG_SECONDS */
    int64_t minimum, maximum; /* for an integer; both 0 allow any */
    unsigned traits;          /* for the table's owner */
};

struct flag_table {
    const struct flag *flags;
    size_t count;
};

#define FLAG_TABLE(array) {.flags = array, .count = COUNT_OF(array)}

struct arguments {
    struct flag_table table;
    char **values; /* for each flag, its value, or NULL if it was not given */
    string_vector operands;
    bool help;
};

/* argv[0] is the command's name. `arguments` must be released after a failure too. */
int arguments_parse(struct arguments *arguments, struct flag_table table, int argc, char **argv,
                    struct error *error);
void arguments_release(struct arguments *arguments);
/* NULL if the flag was not given. */
const char *arguments_get_value(const struct arguments *arguments, const char *name);

/* Checks `text` and stores it in `target`. NULL stands for the flag's default. */
int flag_assign(const struct flag *flag, const char *text, void *target, struct error *error);
int flags_assign(const struct arguments *arguments, void *target, struct error *error);
/* Frees the strings that were stored in `target`. */
void flags_release(struct flag_table table, void *target);
void flags_print_help(struct flag_table table);

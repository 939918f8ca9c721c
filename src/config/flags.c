#include "config/flags.h"

#include "base/document.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>

constexpr int FIRST_CODE = 256;
constexpr int HELP_COLUMN = 36;

static const struct flag *find_flag(struct flag_table table, int code) {
    if (code >= FIRST_CODE)
        return &table.flags[code - FIRST_CODE];
    FOR_EACH_IN(flag, table.flags, table.count)
        if (flag->letter && flag->letter == code)
            return flag;
    return nullptr;
}

static void store_value(struct arguments *arguments, const struct flag *flag, const char *text) {
    char **value = &arguments->values[flag - arguments->table.flags];
    if (flag->type == FLAG_LIST && *value)
        replace_string(value, format_string("%s,%s", *value, text));
    else
        replace_string(value, copy_string(text ? text : "true"));
}

/* getopt_long accepts any unique prefix, which a later flag could make ambiguous. */
static bool is_full_name(const char *argument, const char *name) {
    if (strncmp(argument, "--", 2) != 0)
        return true;
    return strcspn(argument + 2, "=") == strlen(name);
}

/* getopt_long leaves the equals sign of -v=4 in the value. */
static const char *get_option_value(int code) {
    bool is_short = code < FIRST_CODE;
    return is_short && optarg && *optarg == '=' ? optarg + 1 : optarg;
}

static int parse_flags(struct arguments *arguments, const struct option *options,
                       const char *short_options, int argc, char **argv, struct error *error) {
    opterr = 0;
    optind = 0;
    for (;;) {
        int argument_index = optind ? optind : 1;
        /* Go's flag package reads an underscore in a name as a hyphen. */
        if (argument_index < argc && strncmp(argv[argument_index], "--", 2) == 0)
            for (char *cursor = argv[argument_index]; *cursor && *cursor != '='; cursor++)
                *cursor = *cursor == '_' ? '-' : *cursor;
        int code = getopt_long(argc, argv, short_options, options, nullptr);
        if (code == -1)
            break;
        const struct flag *flag = find_flag(arguments->table, code);
        const char *argument = argv[argument_index];
        if (code == 1)
            PUSH(arguments->operands, copy_string(optarg));
        else if (code == ':')
            return FAIL(error, "%s needs a value", argument);
        else if (flag && is_full_name(argument, flag->name))
            store_value(arguments, flag, get_option_value(code));
        else if (code == 'h')
            arguments->help = true;
        else
            return FAIL(error, "unknown flag %.*s", (int)strcspn(argument, "="), argument);
    }
    for (int index = optind; index < argc; index++)
        PUSH(arguments->operands, copy_string(argv[index]));
    return 0;
}

int arguments_parse(struct arguments *arguments, struct flag_table table, int argc, char **argv,
                    struct error *error) {
    *arguments =
        (struct arguments){.table = table, .values = allocate_zeroed(table.count, sizeof(char *))};
    AUTO_FREE struct option *options = allocate_zeroed(table.count + 2, sizeof(*options));
    AUTO(bytes_release) byte_vector short_options = {};
    append_string(&short_options, "-:h");
    struct option *option = options;
    *option++ = (struct option){.name = "help", .has_arg = no_argument, .val = 'h'};
    FOR_EACH_IN(flag, table.flags, table.count) {
        bool is_boolean = flag->type == FLAG_BOOL;
        if (flag->name)
            *option++ =
                (struct option){.name = flag->name,
                                .has_arg = is_boolean ? optional_argument : required_argument,
                                .val = FIRST_CODE + (int)(flag - table.flags)};
        if (flag->letter)
            append_string(&short_options, is_boolean ? "%c" : "%c:", flag->letter);
    }
    return parse_flags(arguments, options, short_options.items, argc, argv, error);
}

void arguments_release(struct arguments *arguments) {
    FOR_EACH_IN(value, arguments->values, arguments->table.count)
        free(*value);
    free(arguments->values);
    strings_release(&arguments->operands);
    *arguments = (struct arguments){};
}

const char *arguments_get_value(const struct arguments *arguments, const char *name) {
    for (size_t i = 0; i < arguments->table.count; i++)
        if (strings_equal(arguments->table.flags[i].name, name))
            return arguments->values[i];
    return nullptr;
}

static int assign_integer(const struct flag *flag, const char *text, int64_t *value,
                          struct error *error) {
    bool bounded = flag->minimum || flag->maximum;
    int result = integer_parse(text, bounded ? flag->minimum : INT32_MIN,
                               bounded ? flag->maximum : INT32_MAX, value);
    if (result == -ERANGE && bounded)
        return FAIL(error, "%s is not between %lld and %lld", text, (long long)flag->minimum,
                    (long long)flag->maximum);
    return result < 0 ? FAIL(error, "\"%s\" is not a decimal integer", text) : 0;
}

static int assign_seconds(const struct flag *flag, const char *text, usec *value,
                          struct error *error) {
    char *end;
    double seconds = strtod(text, &end);
    bool is_in_range =
        (seconds >= 0.01 && seconds <= 3600) || (seconds == 0 && flag->allows_zero_seconds);
    if (!*text || *end || !is_in_range)
        return FAIL(error, "\"%s\" is not %sa number of seconds from 0.01 to 3600", text,
                    flag->allows_zero_seconds ? "0 or " : "");
    *value = llround(seconds * SECOND);
    return 0;
}

static int check_decimal(const char *text, struct error *error) {
    char *end;
    double value = strtod(text, &end);
    if (value < 0 || *end || !*text)
        return FAIL(error, "\"%s\" is not a number", text);
    return 0;
}

int flag_assign(const struct flag *flag, const char *text, void *target, struct error *error) {
    int64_t unused;
    void *member = flag->offset == NO_EFFECT ? &unused : (void *)((char *)target + flag->offset);
    text = text ? text : flag->default_value;
    if (!text)
        return 0;
    switch (flag->type) {
    case FLAG_BOOL:
        if (boolean_parse(text, member) < 0)
            return FAIL(error, "\"%s\" is neither true nor false", text);
        return 0;
    case FLAG_INTEGER:
        return assign_integer(flag, text, member, error);
    case FLAG_DECIMAL:
        return check_decimal(text, error);
    case FLAG_SECONDS:
        return assign_seconds(flag, text, member, error);
    case FLAG_DURATION:
        if (duration_parse(text, member) < 0)
            return FAIL(error, "\"%s\" is not a duration such as 90s, 30m or 1h30m", text);
        return 0;
    default:
        if (flag->offset != NO_EFFECT)
            replace_string(member, *text ? copy_string(text) : nullptr);
        return 0;
    }
}

int flags_assign(const struct arguments *arguments, void *target, struct error *error) {
    FOR_EACH_IN(flag, arguments->table.flags, arguments->table.count)
        if (flag_assign(flag, arguments->values[flag - arguments->table.flags], target, error) < 0)
            return FAIL_WITHIN(error, "--%s", flag->name);
    return 0;
}

void flags_release(struct flag_table table, void *target) {
    FOR_EACH_IN(flag, table.flags, table.count)
        if ((flag->type == FLAG_STRING || flag->type == FLAG_LIST) && flag->offset != NO_EFFECT)
            replace_string((char **)((char *)target + flag->offset), nullptr);
}

void flags_print_help(struct flag_table table) {
    FOR_EACH_IN(flag, table.flags, table.count) {
        if (!flag->help)
            continue;
        int width = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");
        width += printf("--%s %s", flag->name, string_or_default(flag->operand, ""));
        if (width >= HELP_COLUMN) {
            putchar('\n');
            width = 0;
        }
        printf("%*s%s", HELP_COLUMN - width, "", flag->help);
        if (flag->default_value && flag->type != FLAG_BOOL)
            printf(" (default %s)", flag->default_value);
        putchar('\n');
    }
}

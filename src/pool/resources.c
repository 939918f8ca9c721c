#include "pool/resources.h"

#include "base/intern.h"

#include <math.h>

/* Rounds up to a multiple of 10 to the power of -`scale`, and returns the multiplier. The API
 * server has validated `text`, and has written it with a whole number before the suffix. */
static double parse_quantity(const char *text, int scale) {
    static const char binary_prefixes[] = "KMGTPE", decimal_prefixes[] = "num kMGTPE";
    char *suffix;
    double number = strtod(string_or_default(text, "0"), &suffix);
    const char *binary = *suffix && suffix[1] == 'i' ? strchr(binary_prefixes, *suffix) : nullptr;
    const char *decimal = *suffix ? strchr(decimal_prefixes, *suffix) : nullptr;
    if (binary)
        number = ldexp(number, 10 * (int)(binary - binary_prefixes + 1));
    else if (decimal)
        scale += 3 * (int)(decimal - strchr(decimal_prefixes, ' '));
    return ceil(scale < 0 ? number / pow(10, -scale) : number * pow(10, scale));
}

/* Appends an amount of 0 if `name`, which is interned, is absent. */
static double *find_or_add_amount(resource_vector *resources, const char *name) {
    FOR_EACH(resource, *resources)
        if (resource->name == name)
            return &resource->amount;
    PUSH(*resources, (struct resource_amount){.name = intern_string(name)});
    return &resources->items[resources->count - 1].amount;
}

static void set_amount(resource_vector *resources, const char *name, double amount) {
    const char *interned = intern_string(name);
    *find_or_add_amount(resources, interned) = amount;
    intern_release(interned);
}

void resources_decode(resource_vector *resources, K8s__ResourceEntry *const *entries,
                      size_t count) {
    FOR_EACH_IN(entry, entries, count)
        if ((*entry)->value)
            set_amount(resources, (*entry)->key,
                       parse_quantity((*entry)->value->string,
                                      strings_equal((*entry)->key, "cpu") ? 3 : 0));
}

double resources_get_amount(const resource_vector *resources, const char *name) {
    FOR_EACH(resource, *resources)
        if (resource->name == name)
            return resource->amount;
    return 0;
}

void resources_add(resource_vector *total, const resource_vector *amounts, double factor) {
    FOR_EACH(resource, *amounts)
        *find_or_add_amount(total, resource->name) += factor * resource->amount;
}

static void raise_to_maximum(resource_vector *maximum, const resource_vector *amounts) {
    FOR_EACH(resource, *amounts) {
        double *amount = find_or_add_amount(maximum, resource->name);
        *amount = fmax(*amount, resource->amount);
    }
}

bool resources_cover(const resource_vector *available, const resource_vector *requests) {
    FOR_EACH(request, *requests)
        if (request->amount > 0 && request->amount > resources_get_amount(available, request->name))
            return false;
    return true;
}

int64_t resources_round_amount(double amount) {
    return llround(fmin(amount, 0x1p62));
}

void resources_release(resource_vector *resources) {
    FOR_EACH(resource, *resources)
        intern_release(resource->name);
    RELEASE(*resources);
}

static void add_entries(resource_vector *total, K8s__ResourceEntry *const *entries, size_t count) {
    AUTO(resources_release) resource_vector amounts = {};
    resources_decode(&amounts, entries, count);
    resources_add(total, &amounts, 1);
}

static void add_container(resource_vector *total, const K8s__PodDemand__Container *container) {
    if (container->resources)
        add_entries(total, container->resources->requests, container->resources->n_requests);
}

/* An init container runs beside the sidecars that precede it, and the containers beside all
 * sidecars. The Pod's own requests replace the larger of those sums, and its overhead adds to it.
 */
resource_vector resources_compute_pod_requests(const K8s__PodDemand__Spec *spec) {
    resource_vector total = {};
    AUTO(resources_release) resource_vector init_peak = {};
    FOR_EACH_IN(container, spec->initcontainers, spec->n_initcontainers) {
        if (strings_equal((*container)->restartpolicy, "Always")) {
            add_container(&total, *container);
            continue;
        }
        AUTO(resources_release) resource_vector running = {};
        resources_add(&running, &total, 1);
        add_container(&running, *container);
        raise_to_maximum(&init_peak, &running);
    }
    FOR_EACH_IN(container, spec->containers, spec->n_containers)
        add_container(&total, *container);
    raise_to_maximum(&total, &init_peak);
    if (spec->resources)
        resources_decode(&total, spec->resources->requests, spec->resources->n_requests);
    add_entries(&total, spec->overhead, spec->n_overhead);
    set_amount(&total, "pods", 1);
    return total;
}

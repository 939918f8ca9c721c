#include "controller/reconciler.h"

void list_shift_keys(const struct controller_model *model, string_vector *keys) {
    FOR_EACH_OBJECT(shift, shift, model->cluster, KIND_SHIFT)
        PUSH(*keys, copy_string(shift->object.key));
}

void clear_shift_amount(json_object *patch) {
    document_set(patch, "spec.percent", nullptr);
    document_set(patch, "spec.maxSharePercent", nullptr);
}

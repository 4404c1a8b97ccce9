#include "abi.h"

// A client is the library's functions, and this process's name in its job.
struct op_client {
#define X(name, result, parameters) result (*name) parameters;
	OP_FUNCTIONS(X)
#undef X
	struct op_proc self;
};

// A result is a value that has been got. Its bytes are for the caller to free.
struct op_result {
	uint16_t kind;
	uint32_t number;
	char *bytes;
	size_t size;
};

// op_open returns false, and fills in why, if file is not a usable libpmix.
bool op_open(struct op_client *c, const char *file, char *why, size_t size);

// These return a PMIx status.
int op_init(struct op_client *c);
int op_put(struct op_client *c, const char *key, char *bytes, size_t size);
int op_fence(struct op_client *c);
int op_get(struct op_client *c, uint32_t rank, const char *key, struct op_result *result);
int op_abort(struct op_client *c, const char *cause);
int op_finalize(struct op_client *c);

const char *op_explain(struct op_client *c, int status);

"""The rules, in order. The first that holds decides."""

from classifier.rules import account, fault, generation, last_resort, memory, size

RULES = (*memory.RULES, *account.RULES, *generation.RULES, *size.RULES, *fault.RULES, *last_resort.RULES)

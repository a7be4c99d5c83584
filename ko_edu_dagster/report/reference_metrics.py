"""The metrics on the card of Ko-Edu-Annotation-500K, for comparison."""

NAME = "Ko-Edu-Annotation-500K"
RUBRIC = "ko-edu"
"""The rubric whose scores and flags mean what the original's do."""

ROWS = {"train": 500_000, "test": 4_096}
SCORES = {
    "train": {0: 66_561, 1: 260_562, 2: 113_626, 3: 45_875, 4: 13_376},
    "test": {0: 1_091, 1: 720, 2: 975, 3: 647, 4: 663},
}
FLAGS = {
    "train": {"critical_error": 1_764, "noncritical_error": 9_378},
    "test": {"critical_error": 123, "noncritical_error": 1_067},
}
TRAIN_UNDER_TOKENS = {512: 213_674, 1024: 350_068, 2048: 448_910, 4096: 486_691, 8192: 496_406}

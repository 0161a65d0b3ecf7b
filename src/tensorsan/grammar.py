"""English that every part needs."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def article(text: object) -> str:
    return f"{'an' if str(text).startswith(('i', 'a', 'e', '8', '11-', '18-')) else 'a'} {text}"

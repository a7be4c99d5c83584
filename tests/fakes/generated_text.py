"""Korean-looking documents for the fake servers: each distinct, in registers from textbook to advertisement."""

import random

# Nouns, then sentence-final verbs.
_REGISTERS = (
    (
        "광합성 엽록체 세포막 효소 단백질 분자 전자 에너지 압력 온도 밀도 파동 진동수 함수 "
        "미분 확률 행렬 벡터 수요 공급 금리 물가 제도 헌법 권리 의무 구조 원리 "
        "반응 평형 변수 표본 가설 지층 대기 해류 유전자 면역 신경 회로",
        "정의한다 설명한다 결정한다 증가시킨다 감소시킨다 변환한다 조절한다 의미한다 "
        "유도한다 구분한다 측정한다 전제한다",
    ),
    (
        "시청 구청 의회 위원회 협회 주민 시장 대표 관계자 예산 축제 행사 "
        "협약 간담회 공모 사업 도로 공원 학교 병원 기업 선수 감독 경기 "
        "대회 성금 봉사 점검 계획 실적 분기 지원금 박람회 설명회 개막식 캠페인",
        "발표했다 개최했다 밝혔다 추진한다 전달했다 체결했다 강조했다 마련했다 논의했다 공개했다 실시했다 요청했다",
    ),
    (
        "오늘 어제 주말 친구 동생 엄마 카페 커피 점심 저녁 치킨 "
        "떡볶이 케이크 강아지 고양이 사진 영화 드라마 노래 여행 바다 산책 "
        "날씨 기분 택배 선물 운동 낮잠 맛집 디저트 쇼핑 가방",
        "좋아해요 먹었어요 봤어요 샀어요 찍었어요 기다렸어요 추천해요 즐겼어요 만났어요 잊었어요 챙겼어요 찾았어요",
    ),
    (
        "특가 할인 쿠폰 이벤트 최저가 무료배송 사은품 적립금 대출 카지노 "
        "바카라 보너스 당첨 가입 상담 한정판 정품 순위 후기 대박 "
        "혜택 세일 경품 포인트 첫충 출장 예약 링크",
        "받으세요 클릭하세요 신청하세요 드립니다 확인하세요 잡으세요 누리세요 보장합니다 문의하세요 쏩니다",
    ),
)
_PARTICLES = (("은", "는"), ("의", "의"), ("과", "와"), ("에서", "에서"), ("이", "가"), ("보다", "보다"))


def _attach_particle(noun, particles):
    return noun + particles[(ord(noun[-1]) - ord("가")) % 28 == 0]


def generate_document(seed, sentences=8):
    """The same text for the same seed; paragraphs of whole sentences."""
    generator = random.Random(str(seed))
    nouns, verbs = map(str.split, generator.choice(_REGISTERS))

    def generate_sentence():
        words = [
            _attach_particle(noun, generator.choice(_PARTICLES))
            for noun in generator.sample(nouns, generator.randint(3, 6))
        ]
        return (
            " ".join([*words, _attach_particle(generator.choice(nouns), ("을", "를")), generator.choice(verbs)]) + "."
        )

    return "\n".join(
        " ".join(generate_sentence() for _ in range(min(3, sentences - start))) for start in range(0, sentences, 3)
    )
